//go:build agents

package tests

import (
	"testing"
)

func TestClaudeIsRedrawnSuspendedAndDetached(t *testing.T) {
	ann := newClaudeUser(t)
	ann.does("echo " + agentKey + " | sbxd secret set anthropic; sbxd run -d -t --name box --kit claude")

	sh := ann.openShell("shell", 100, 30)
	sh.enter("sbxd attach box")
	sh.shows(`(?m)^─{100}$`)
	sh.keys("walrus")
	sh.shows(`(?m)^─{100}\n❯.walrus`)
	sh.keys("C-z")
	sh.shows(`(?s)suspended.*Stopped.*outside>$`)
	sh.enter("fg")
	sh.shows(`(?m)^─{100}\n❯.walrus`)
	sh.keys(`'C-\' d`)
	sh.shows(`(?s)detached.*outside>$`)
	sh.hasModes("0001")

	sh = ann.openShell("narrow", 70, 24)
	sh.enter("sbxd attach box")
	sh.shows(`(?m)^─{70}\n❯.walrus\n─{70}$`)
	ann.does("sbxd stop box")
}
