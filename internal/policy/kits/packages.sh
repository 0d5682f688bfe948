# The built-in kits' way to the system's packages. It is for any POSIX shell.
#   urls, apt-urls            print the URLs of all package sources, or of apt's
#   add WHAT APK APT...       adds the APK packages, or else the first list of APT packages that can be had
#   tolerant COMMAND...       runs a command for which one failing source does not fail `apt-get update`
set -eu

apt_urls() {
	# shellcheck disable=SC2016 # apt expands it
	sources=$(apt-get indextargets --no-release-info --format '$(REPO_URI)')
	printf '%s\n' "$sources" | sort -u | while read -r source; do
		case $source in
		mirror+file:* | mirror+copy:*)
			list=${source#*:}
			/usr/lib/apt/apt-helper cat-file "${list%/}" | sed 's/#.*//' ;;
		mirror://*) echo "http:${source#mirror:}" ;;
		*) echo "$source" ;;
		esac
	done | sed 'p; s|http://\([^/:]*\)/.*|https://\1/|' # many sources redirect to HTTPS
	echo "${APT_EXTRA_URLS-}"
}

advise() {
	# shellcheck disable=SC2016
	echo 'if a source leads to a host that was blocked, put this in ~/.config/sbxd/policy.json:' \
		'{"env": {"APT_EXTRA_URLS": "https://HOST"}}' >&2
	exit 1
}

add() {
	what=$1 alpine=$2
	shift 2
	# shellcheck disable=SC2086 # each is a list
	if command -v apk >/dev/null; then
		apk add $alpine
	elif command -v apt-get >/dev/null; then
		apt-get update || true # the packages may well be in the other sources
		for list; do
			apt-get install -y --no-install-recommends $list && return
		done
		advise
	else
		echo "install $what on the host, or use an --image that has it" >&2
		exit 1
	fi
}

tolerant() {
	real=$(command -v apt-get) || exec "$@"
	wrappers=$(mktemp -d)
	# shellcheck disable=SC2016
	printf '#!/bin/sh\n%s "$@" || [ "$1" = update ]\n' "$real" >"$wrappers/apt-get"
	chmod +x "$wrappers/apt-get"
	PATH=$wrappers:$PATH "$@"
}

action=$1
shift
case $action in
apt-urls) apt_urls ;;
urls)
	if command -v apt-get >/dev/null; then apt_urls; fi
	cat /etc/apk/repositories 2>/dev/null || true ;;
add) add "$@" ;;
tolerant) tolerant "$@" ;;
esac
