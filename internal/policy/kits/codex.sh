# Codex takes a key from a variable only in `codex exec`. So this logs it in with the placeholder, and out again once
# there is no key. Any other login is the user's own, and stays.
auth=${CODEX_HOME:-$HOME/.codex}/auth.json
case ${OPENAI_API_KEY-} in
*sbxdplaceholder*)
	if [ ! -s "$auth" ]; then
		said=$(echo "$OPENAI_API_KEY" | codex login --with-api-key 2>&1) || echo "sbxd: Codex may ask you to log in: $said"
	elif [ "$1" = codex ] && grep -q '"refresh_token"' "$auth"; then
		echo "sbxd: Codex has your ChatGPT login, so only \`codex exec\` uses the key openai; to use it always: codex logout"
	fi
	;;
*)
	if grep -qs sbxdplaceholder "$auth" && ! grep -q '"refresh_token"' "$auth"; then
		rm -f "$auth" || true
	fi
	;;
esac
