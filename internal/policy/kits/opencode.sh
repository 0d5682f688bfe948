# Removes each of the kit's two files of settings where it would be in the user's way.
cd ~/.config/opencode || exit

drop() {
	if grep -qs 'From sbxd' "$1"; then rm "$1"; fi
}

for own in tool tools plugin plugins package.json; do
	if test -e $own; then drop .npmrc; fi
done
case $GITHUB_TOKEN in
ghp_sbxdplaceholder*) if grep -qs '"github-copilot"' ~/.local/share/opencode/auth.json; then drop config.json; fi ;;
*) drop config.json ;;
esac
