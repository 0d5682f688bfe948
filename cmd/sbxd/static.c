/*
 * Go's net and os/user packages refer to these functions of glibc, which load shared libraries at run time and so do
 * not work in a static binary. sbxd resolves names in Go and reads users itself. Defined here, they keep glibc's
 * versions, and the linker's warnings about them, out of the build.
 */
#include <errno.h>
#include <grp.h>
#include <netdb.h>
#include <pwd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **result)
{
	return EAI_FAIL;
}

void freeaddrinfo(struct addrinfo *list)
{
}

int getpwnam_r(const char *name, struct passwd *entry, char *buffer, size_t size, struct passwd **result)
{
	return ENOSYS;
}

int getpwuid_r(uid_t uid, struct passwd *entry, char *buffer, size_t size, struct passwd **result)
{
	return ENOSYS;
}

int getgrnam_r(const char *name, struct group *entry, char *buffer, size_t size, struct group **result)
{
	return ENOSYS;
}

int getgrgid_r(gid_t gid, struct group *entry, char *buffer, size_t size, struct group **result)
{
	return ENOSYS;
}

int getgrouplist(const char *name, gid_t gid, gid_t *groups, int *count)
{
	*count = 0;
	return -1;
}
