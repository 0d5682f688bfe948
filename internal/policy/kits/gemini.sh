# Runs before the command, whose program is $1. With too old a Node.js, Gemini CLI itself gives only a syntax error.
case $(node --version 2>/dev/null) in
v?.* | v1?.*)
	echo "sbxd: Gemini CLI needs Node.js 20 or later, and the sandbox has $(node --version);" \
		"add --tools if yours is newer, or use an image, such as --image node:22" >&2
	test "${1##*/}" != gemini
	;;
v*) node /etc/sbxd/gemini.js || true ;;
esac
