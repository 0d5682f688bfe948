/*
 * PID 1 of a sandbox. It is this same binary, taken over before Go's runtime starts: one thread and a few pages,
 * so it needs nothing that a workload at its limit of processes or memory could deny it.
 *
 * It speaks to the supervisor over a packet socket, and sends one byte when it is ready. The first packet that it gets
 * holds the seccomp filter, the command's three streams, and a file that describes it. A later one holds a signal, negated
 * for the whole process group; or the files of another command, and a socket on which a child of ours runs that one
 * likewise. Our packets on each socket are the negated signal whenever a command with a terminal stops, and last the exit status.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "init.h"

#define CONTROL 3

/* The descriptors that come with a command. */
enum { STREAMS = 3, DESCRIPTION = STREAMS, OWN_SOCKET, MOST_FILES };

/* In place of a signal, this says that root's processes are entering the sandbox (enter.go). We cannot kill those. */
#define ROOT_IS_INSIDE INT_MAX
static bool root_is_inside;

#define EXIT_SBXD 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static _Noreturn void die(const char *what)
{
	int status = EXIT_SBXD;

	dprintf(STDERR_FILENO, "sbxd: %s: %s\n", what, strerror(errno));
	send(CONTROL, &status, sizeof(status), MSG_NOSIGNAL);
	_exit(status);
}

/* Returns the size of the packet. Files that did not come with it are -1. */
static ssize_t receive(void *packet, size_t room, int files[MOST_FILES])
{
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(MOST_FILES * sizeof(int))];
	} rights = {};
	struct iovec data = { packet, room };
	struct msghdr message = { .msg_iov = &data, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof(rights) };
	ssize_t size = recvmsg(CONTROL, &message, MSG_CMSG_CLOEXEC);

	for (size_t i = 0; i < MOST_FILES; i++)
		files[i] = CMSG_LEN((i + 1) * sizeof(int)) <= rights.header.cmsg_len ? ((int *)CMSG_DATA(&rights.header))[i] : -1;
	return size;
}

static void take_streams(int files[MOST_FILES])
{
	for (int i = 0; i < STREAMS; i++) {
		if (dup2(files[i], i) < 0)
			die("take the command's streams");
		close(files[i]);
	}
}

/* Reads a list of strings, written as a line with its length, and then each with its NUL. */
static char **read_list(char **text)
{
	int count = atoi(strsep(text, "\n"));
	char **list = calloc(count + 1, sizeof(*list));

	if (!list)
		die("read the command");
	for (int i = 0; i < count; i++) {
		list[i] = *text;
		*text += strlen(*text) + 1;
	}
	return list;
}

/* The shell is a child and does not exec the command, because it would drop variables whose names it cannot use. */
static void run_on_start(const char *script, const char *program)
{
	pid_t shell = fork();
	int status;

	if (shell == 0) {
		close(STDIN_FILENO); /* The input and the output are the command's alone. */
		open("/dev/null", O_RDONLY);
		dup2(STDERR_FILENO, STDOUT_FILENO);
		execl("/bin/sh", "sh", "-ec", script, "onStart", program, NULL);
		dprintf(STDERR_FILENO, "sbxd: /bin/sh: %s\n", strerror(errno));
		_exit(EXIT_CANNOT_RUN);
	}
	if (shell < 0 || waitpid(shell, &status, 0) < 0)
		die("run a command of \"onStart\"");
	if (status != 0) {
		dprintf(STDERR_FILENO, "sbxd: %s was not started, because a command of \"onStart\" failed; "
			"that is in a kit or a policy file\n", program);
		_exit(EXIT_SBXD);
	}
}

/* The command does not come by way of libcontainer, whose JSON would damage any text that is not UTF-8. */
static _Noreturn void run(int description, bool terminal)
{
	char *text = mmap(NULL, lseek(description, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_PRIVATE, description, 0);
	sigset_t none;

	if (text == MAP_FAILED)
		die("read the command");

	char *dir = read_list(&text)[0];
	char *advice = read_list(&text)[0];
	char **on_start = read_list(&text);
	char **argv = read_list(&text);

	environ = read_list(&text);
	if (chdir(dir)) {
		dprintf(STDERR_FILENO, "sbxd: the command cannot start in its directory; choose one that the sandbox has with -w\n");
		die(dir);
	}

	if (terminal ? setpgid(0, 0) : setsid() < 0)
		die("start a process group");
	if (terminal)
		tcsetpgrp(STDIN_FILENO, getpid()); /* It fails only if the terminal has hung up. */
	for (int s = 1; s < NSIG; s++)
		signal(s, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	for (; *on_start; on_start++)
		run_on_start(*on_start, argv[0]);
	execvp(argv[0], argv);

	int error = errno;

	dprintf(STDERR_FILENO, "sbxd: %s: %s%s\n", argv[0],
		error == ENOENT && !strchr(argv[0], '/') ? "command not found in the sandbox" : strerror(error),
		error == ENOENT ? advice : "");
	_exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/* The status is sent once nothing else is alive, so the supervisor need not wait for the namespaces to be torn down. */
static _Noreturn void finish(int wait_status)
{
	int status = WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);

	if (getpid() == 1 && !root_is_inside) { /* Otherwise the supervisor waits for the kernel to end them. */
		kill(-1, SIGKILL);
		while (waitpid(-1, NULL, __WALL) > 0)
			;
	}
	send(CONTROL, &status, sizeof(status), MSG_NOSIGNAL);
	_exit(status);
}

static _Noreturn void run_command(int description);

/* As our descendant, a further command has our namespaces, cgroup and seccomp filter. */
static void start_another(int files[MOST_FILES], int our_signals)
{
	pid_t tender = files[OWN_SOCKET] < 0 ? -1 : fork();

	if (tender == 0) {
		close(our_signals);
		dup2(files[OWN_SOCKET], CONTROL);
		close(files[OWN_SOCKET]);
		take_streams(files);
		run_command(files[DESCRIPTION]);
	}
	if (tender < 0) {
		dprintf(files[STDERR_FILENO], "sbxd: start the command: %s\n", strerror(errno));
		send(files[OWN_SOCKET], &(int){ EXIT_SBXD }, sizeof(int), MSG_NOSIGNAL);
	}
	for (int i = 0; i < MOST_FILES; i++)
		close(files[i]);
}

/*
 * The kernel stops a process group at SIGTSTP only if its parent is in the same session. So we lead the terminal's
 * session, as a shell does, and the command is our job.
 */
static bool take_terminal(void)
{
	if (!isatty(STDIN_FILENO))
		return false;
	setsid(); /* PID 1 leads a session already. */
	return ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0;
}

/* A command that stopped for want of its terminal gets it back from the child that kept it. Other stops are the client's. */
static void handle_stop(pid_t command, int stop_signal)
{
	bool wants_terminal = stop_signal == SIGTTIN || stop_signal == SIGTTOU;
	int terminal = wants_terminal ? open("/dev/tty", O_RDWR | O_CLOEXEC) : -1;

	if (terminal >= 0 && tcgetpgrp(terminal) != command && tcsetpgrp(terminal, command) == 0)
		kill(-command, SIGCONT);
	else
		send(CONTROL, &(int){ -stop_signal }, sizeof(int), MSG_NOSIGNAL | MSG_DONTWAIT);
	close(terminal);
}

static _Noreturn void run_command(int description)
{
	/* Beside the first two, these are what a terminal sends. They must not end or stop us. */
	static const int taken[] = { SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU };
	sigset_t signals;

	sigemptyset(&signals);
	for (size_t i = 0; i < sizeof(taken) / sizeof(taken[0]); i++) {
		sigaddset(&signals, taken[i]);
		signal(taken[i], SIG_DFL);
	}
	sigprocmask(SIG_SETMASK, &signals, NULL);

	bool terminal = take_terminal(), has_stopped = false;
	struct pollfd events[] = { { CONTROL, POLLIN }, { signalfd(-1, &signals, SFD_CLOEXEC), POLLIN } };

	if (events[1].fd < 0 || fcntl(CONTROL, F_SETFD, FD_CLOEXEC))
		die("set up init");

	pid_t command = fork();

	if (command < 0)
		die("start the command");
	if (command == 0)
		run(description, terminal);
	close(description);
	for (int i = 0; i < STREAMS; i++)
		dup2(events[1].fd, i); /* Closes the stream, and keeps its number from files that come later. */

	for (;;) {
		struct signalfd_siginfo info;
		int value, files[MOST_FILES];
		pid_t ended;

		if (poll(events, 2, -1) < 0) {
			if (errno == EINTR)
				continue;
			break; /* The workload has lowered our limits. */
		}
		if (events[0].revents) {
			if (receive(&value, sizeof(value), files) != sizeof(value))
				break; /* The supervisor is gone. */
			if (value == 0)
				start_another(files, events[1].fd);
			else if (value == ROOT_IS_INSIDE)
				root_is_inside = true;
			else if (value > 0)
				kill(command, value);
			else if (kill(-command, -value)) /* It has no group yet. */
				kill(command, -value);
			if (has_stopped && (abs(value) == SIGTERM || abs(value) == SIGHUP))
				kill(-command, SIGCONT); /* or it could not act on the signal */
		}
		if (!events[1].revents || read(events[1].fd, &info, sizeof(info)) <= 0)
			continue;
		if (info.ssi_signo == SIGHUP && info.ssi_code == SI_KERNEL) { /* A hangup reaches only the session's leader. */
			kill(command, SIGHUP);
			kill(-command, SIGCONT);
		}
		while ((ended = waitpid(-1, &value, WNOHANG | __WALL | (terminal ? WUNTRACED : 0))) > 0) {
			if (ended != command)
				continue;
			if (!WIFSTOPPED(value))
				finish(value);
			has_stopped = true;
			handle_stop(command, WSTOPSIG(value));
		}
	}
	kill(command, SIGKILL);
	kill(-command, SIGKILL);
	_exit(EXIT_SBXD); /* With PID 1, the kernel ends the sandbox. */
}

static void load_filter(struct sock_filter *filter, size_t size)
{
	if (size >= sizeof(*filter) && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ size / sizeof(*filter), filter }))
		die("load the seccomp filter (the kernel needs CONFIG_SECCOMP_FILTER)");
}

static _Noreturn void be_init(void)
{
	static struct sock_filter filter[BPF_MAXINSNS];
	int files[MOST_FILES];

	/* The workload has our uid. This keeps it from tracing us, and from our descriptors and binary. */
	prctl(PR_SET_DUMPABLE, 0);
	prctl(PR_SET_NAME, "sbxd-init");
	close(CONTROL + 1); /* Our own binary may have come this way. */
	send(CONTROL, "", 1, MSG_NOSIGNAL);

	ssize_t size = receive(filter, sizeof(filter), files);

	if (size >= (ssize_t)sizeof(filter[0]) && files[0] < 0) { /* The filter comes ahead of an engine, which can trace us. */
		load_filter(filter, size);
		send(CONTROL, "", 1, MSG_NOSIGNAL);
		size = receive(filter, sizeof(filter), files);
	}
	if (size <= 0 || files[DESCRIPTION] < 0)
		_exit(EXIT_SBXD); /* The set-up was given up. */
	take_streams(files);
	load_filter(filter, size); /* None comes if we have it already, or in a VM. */
	run_command(files[DESCRIPTION]);
}

/* glibc passes the arguments to constructors. */
__attribute__((constructor)) static void take_over(int argc, char **argv)
{
	char byte;

	if (argc == 2 && !strcmp(argv[1], SBXD_ARG_INIT) && getpid() == 1)
		be_init();
	if (argc == 2 && !strcmp(argv[1], SBXD_ARG_ENTER) && getppid() == 0) /* Its parent is outside. */
		be_init();
	if (argc == 2 && !strcmp(argv[1], SBXD_ARG_TEND)) {
		signal(SIGTERM, SIG_IGN); /* as PID 1 does, or `kill -TERM -1` would end the sandbox */
		be_init();
	}
	if (argc == 2 && !strcmp(argv[1], SBXD_ARG_HOLD))
		_exit(read(STDIN_FILENO, &byte, 1) < 0);
}
