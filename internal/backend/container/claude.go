package container

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"sbxd/runtime"
)

// approveClaudeKey spares the user Claude Code's questions about the placeholder and a login, if its state is in a volume.
func (in *instance) approveClaudeKey(ctx context.Context, volumes map[string]runtime.Tree) {
	key := lastValue(in.plan.Access.Env(), "ANTHROPIC_API_KEY") // a placeholder, so no part of a real key is stored
	volume, found := volumes[lastValue(in.plan.Env, "CLAUDE_CONFIG_DIR")]
	needsNoLogin := key+lastValue(in.plan.Access.Env(), "CLAUDE_CODE_OAUTH_TOKEN")+
		lastValue(in.plan.Env, "CLAUDE_CODE_USE_BEDROCK")+lastValue(in.plan.Env, "CLAUDE_CODE_USE_VERTEX") != ""
	if !found {
		return
	}
	if !needsNoLogin {
		_ = in.files.SkipClaudeWelcome(ctx, volume, in.plan.User.Owner) // Claude Code then asks
		return
	}
	if err := in.files.ApproveClaudeKey(ctx, volume, key, in.plan.User.Owner); err != nil {
		in.Notice(fmt.Sprintf("if Claude Code asks whether to use the API key, answer Yes; sbxd could not: %q", err))
	}
}

func lastValue(env []string, name string) string {
	for _, variable := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}
