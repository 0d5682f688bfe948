package main

import (
	"bufio"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"sbxd/bench/load"
	"sbxd/internal/lab"
)

const bareName = "bare QEMU"

// bareInit is all that the bare guest runs.
const bareInit = `#!/busybox sh
[ -z "$stay" ] || { echo ready; exec /busybox sleep 100; }
/busybox reboot -f`

// vm compares emulated boots of Debian's cloud kernel. The bare guest has no device but its console, and loads no module.
func (b *bench) vm() []table {
	kernels, _ := filepath.Glob(filepath.Join(b.repo, "build/kernels/amd64/linux-image-6.1.*/boot/vmlinuz-*")) // the pattern is valid
	var s *site
	setUp := b.enter("", func(*entrant) (err error) {
		if kernels == nil {
			return errors.New("there is no kernel in build/kernels; run `make test-vm` once")
		}
		if s, err = b.newSite(); err != nil {
			return err
		}
		return errors.Join(s.write("init", bareInit), s.run(s.Command("sh", "-ec", fmt.Sprintf(`cd ..; cp /bin/busybox .; chmod +x init
			printf 'init\nbusybox\n' | cpio --quiet -o -H newc >initramfs
			mkdir -p config; echo '{"vm": {"emulate": true, "kernel": "%s"}}' >config/config.json`, kernels[0]))), s.idle(1))
	})
	bare := func(options string) *lab.Cmd {
		khz := number(field(read("/proc/cpuinfo"), "bogomips")) * 500
		args := strings.Fields(`-M microvm,acpi=on,rtc=on,pcie=off -accel tcg,thread=single,tb-size=256 -cpu max -m 4096
			-nodefaults -no-user-config -display none -no-reboot -serial stdio`)
		return s.Command("qemu-system-x86_64", append(args, "-kernel", kernels[0], "-initrd", s.path("initramfs"), "-append",
			fmt.Sprintf("console=ttyS0 reboot=t quiet panic=-1 tsc_early_khz=%.0f tsc=reliable no_timer_check %s", khz, options))...)
	}
	enter := func(name string, do func(load.Order) (load.Score, error)) *entrant {
		return &entrant{name: name, do: do, err: setUp.err}
	}
	boots := b.compete([]work{{table{ID: "vm-boot", Title: "Boot of an emulated VM to exit of `true`", Unit: "ms", Per: "start"}, starting.order}},
		enter(bareName, s.timed(1, func() *lab.Cmd { return bare("") }, nil)),
		enter(sbxdName, s.timed(1, func() *lab.Cmd { return s.Sbxd("run", "--isolation", "vm", "true") }, s.awaitCleanUp)))
	return append(boots, b.briefly(0, work{table: table{ID: "vm-memory", Title: "Memory of an idle VM of 4 GiB", Unit: "MiB"}},
		enter(bareName, func(load.Order) (load.Score, error) { return s.memoryOnceReady(bare("stay=1"), false) }),
		enter(sbxdName, func(load.Order) (load.Score, error) {
			return s.memoryOnceReady(s.Sbxd("run", "--isolation", "vm", "--", "sh", "-c", "echo ready; exec sleep 100"), true)
		})))
}

// memoryOnceReady scores what the command takes when it has printed "ready", with what it has added to the service.
func (s *site) memoryOnceReady(cmd *lab.Cmd, inService bool) (load.Score, error) {
	service, err1 := s.Service()
	output, err2 := cmd.StdoutPipe()
	before := pss(listProcesses().tree(service))
	if err := errors.Join(err1, err2, cmd.Start()); err != nil {
		return load.Score{}, err
	}
	defer s.b.watch(cmd.Cmd)()
	lines := bufio.NewScanner(output)
	for lines.Scan() && !strings.Contains(lines.Text(), "ready") {
	}
	score := load.Score{Value: pss([]int{cmd.Process.Pid}), Units: 1}
	if inService {
		score.Value += pss(listProcesses().tree(service)) - before
	}
	err := cmd.Process.Kill()
	_ = cmd.Wait() // it was killed
	if !strings.Contains(lines.Text(), "ready") {
		return score, errors.New("the guest did not start")
	}
	return score, errors.Join(err, s.awaitCleanUp())
}
