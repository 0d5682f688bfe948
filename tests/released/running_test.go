//go:build released

package released

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// requireSupervisor checks which version runs the sandbox, and returns its id.
func (h *host) requireSupervisor(name string, v version) string {
	h.t.Helper()
	id := h.id(name)
	pid, err := h.Supervisor(id)
	require.NoError(h.t, err)
	h.requireRuns(pid, v)
	return id
}

// control uses every command for a running sandbox, and then removes it. The sandbox has printed "started", and has
// the placeholder of the stored secret KEY for keyed.test. No other sandbox may have its name.
func (h *host) control(cli version, name string) {
	t, sbxd, site := h.t, string(cli)+" ", name+".test"
	exec := sbxd + "exec " + name + " "
	require.Regexp(t, `\n`+name+` +running `, h.do(sbxd+"ls"))
	h.await(sbxd+"logs "+name, "started\n")
	require.Equal(t, "input 4201 2\n", h.do("echo input | "+sbxd+"exec -e MORE=2 "+name+" sh -c 'echo $(cat) $(id -u) $MORE'"))
	h.fails(exec+"sh -c 'echo complaint >&2; exit 7'", 7, "complaint")

	h.do("echo made-up-key-of-" + name + " | " + sbxd + "secret set KEY")
	h.do(exec + sendKey("keyed.test"))
	h.requireKeyAt("keyed.test", "made-up-key-of-"+name)

	h.fails(exec+"curl -fsS https://"+site+"/", 22, "403")
	require.False(t, h.Origin.Saw(site))
	h.do(sbxd + "allow " + name + " " + site)
	require.Equal(t, "hello from "+site+"\n", h.do(exec+"curl -fsS https://"+site+"/"))
	held := h.command(exec + "curl -fsS https://" + site + "/gate/" + name)
	require.NoError(t, held.Start())
	require.NoError(t, h.Origin.Gate(name).Await())
	h.await(sbxd+"conns "+name+" --json", `"name":"`+site+`"`)
	h.do(sbxd + "deny " + name + " " + site)
	require.Error(t, held.Wait(), "a deny cuts the connection")
	h.await(sbxd+"audit "+name+" --json", `"verdict":"allow".*"name":"`+site+`"`)
	h.await(sbxd+"audit "+name+" --denied", site)

	h.do(exec + "sh -c 'echo work >" + name + "'")
	require.Contains(t, h.do(sbxd+"diff "+name), "+work\n")
	h.fails(sbxd+"rm "+name, 125, "is running")
	h.do(sbxd + "stop " + name)
	require.Regexp(t, `\n`+name+` +exited `, h.do(sbxd+"ls"))
	require.Equal(t, "work\n", h.do(sbxd+"apply "+name+" >&2; cat "+name+"; "+sbxd+"rm "+name))
}

// detach starts a sandbox for control.
func (h *host) detach(cli version, name string) {
	h.t.Helper()
	h.do("echo made-up-key-1234 | " + string(cli) + " secret set KEY; " + string(cli) + " run -d --name " + name +
		" --allow direct.test --secret KEY@keyed.test sh -c 'echo started; exec sleep 600'")
}

// requireKernelLane shows that the host still forwards for the sandbox, which must be running.
func (h *host) requireKernelLane(name string) {
	h.t.Helper()
	opened := "new audit " + name + ` --json | grep direct.test | grep '"kind":"open"'`
	earlier := strings.TrimSpace(h.do(opened + " | wc -l"))
	h.do("new exec " + name + " curl -4fsS https://direct.test/")
	h.await(opened+" | tail -n +$(("+earlier+" + 1))", `"lane":"kernel"`)
}

func TestSandboxesOfTheReleaseSurviveAnUpgrade(t *testing.T) {
	forEachRelease(t, func(t *testing.T, h *host) {
		h.install(release)
		h.detach(release, "first")
		h.detach(release, "forced")
		var output bytes.Buffer
		attached := h.command(`old run --name attached --patch ../attached.patch --allow a.test \
			sh -c 'curl -fsS https://a.test/gate/upgraded; echo work >attached'`)
		attached.Stdout, attached.Stderr = &output, &output
		require.NoError(t, attached.Start())
		require.NoError(t, h.Origin.Gate("upgraded").Await())

		h.install(today)
		var ids []string
		for _, name := range []string{"first", "forced", "attached"} {
			ids = append(ids, h.requireSupervisor(name, release))
		}
		h.Origin.Gate("upgraded").Open()
		require.NoError(t, attached.Wait(), "%s", &output)
		require.Equal(t, "work\n", h.do("git apply ../attached.patch; cat attached"))
		h.control(today, "first")
		h.requireKernelLane("forced")
		h.do("new rm -f forced")
		h.requireClean(ids...)
	})
}

// The two versions share the host's forwarding and its nftables table, so the end of either must not disturb the other.
func TestSandboxesOfBothVersionsRunSideBySide(t *testing.T) {
	for _, order := range [][2]version{{release, today}, {today, release}} {
		first, last := string(order[0]), string(order[1])
		t.Run("the "+first+" one ends first", func(t *testing.T) {
			forEachRelease(t, func(t *testing.T, h *host) {
				var ids []string
				for _, v := range []version{release, today} {
					h.install(v)
					h.detach(v, string(v))
					ids = append(ids, h.requireSupervisor(string(v), v))
				}
				h.requireKernelLane(first)
				h.requireKernelLane(last)
				h.control(today, first)
				h.await("new ls --json | wc -l", "^1\n")
				h.requireKernelLane(last)
				h.control(today, last)
				h.requireClean(ids...)
			})
		})
	}
}
