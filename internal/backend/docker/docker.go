// Package docker has the programs with which a sandbox gets a Docker engine of its own.
//
// They run inside the sandbox, with no right that the workload could not get from that engine. Its containers are behind
// the sandbox's firewall like any other process there, so all that they need from us is the CA (runc.go).
package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/runtime"
)

const (
	// OwnDir has what sbxd adds to a running sandbox. /dev is no part of the sandbox's root.
	OwnDir = "/dev/.sbxd"
	// DataDir is where the engine keeps its images. The back end mounts something there.
	DataDir = "/var/lib/docker"

	command    = "__docker"
	binDir     = OwnDir + "/bin"
	runDir     = "/run/docker"
	socket     = "/var/run/docker.sock"
	logFile    = "/var/log/dockerd.log"
	systemPath = "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin"
)

// Command returns the command that starts the engine for a user, and ends once that is ready.
func Command(user runtime.Owner, env []string) runtime.Command {
	own := []string{"PATH=" + systemPath, "HOME=" + runDir, "XDG_RUNTIME_DIR=" + runDir}
	return runtime.Command{Args: []string{"/proc/self/exe", command, strconv.Itoa(user.UID)}, Env: append(own, env...), Dir: "/"}
}

// Main turns this process into that command, or into the engine's runc, and never returns. In any other process it does nothing.
func Main() {
	var err error
	switch {
	case filepath.Base(os.Args[0]) == "runc":
		err = runc(os.Args[1:])
	case len(os.Args) == 3 && os.Args[1] == command:
		user, _ := strconv.Atoi(os.Args[2]) // Command wrote it
		err = start(user)
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(api.ExitFailure)
	}
	os.Exit(0)
}

// LinkSelf puts this binary on the engine's PATH under a name, and returns the link. PID 1 of every sandbox is this binary.
func LinkSelf(name string) (string, error) {
	link := filepath.Join(binDir, name)
	if err := errors.Join(os.MkdirAll(binDir, 0o755), os.Symlink("/proc/1/exe", link)); err != nil {
		return "", err
	}
	return exec.LookPath(link) // A search of PATH would silently pass over a link that cannot be run.
}

func start(user int) error {
	for _, program := range []string{"dockerd", "containerd", "runc", "iptables"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("the sandbox has no %s; add --kit docker, or install Docker on the host (package docker.io), "+
				"or use an --image that has it", program)
		}
	}
	if inUserNamespace() {
		if err := showOnlyCgroup2(); err != nil {
			return err
		}
	}
	log, err := prepare()
	if err != nil {
		return err
	}
	const containerd = runDir + "/containerd.sock"
	dockerd := []string{
		"dockerd", "--config-file", runDir + "/daemon.json", "--containerd", containerd, "--host", "unix://" + socket, "--group", "0",
		"--data-root", DataDir, "--exec-root", runDir, "--pidfile", runDir + "/dockerd.pid", "--log-level", "warn",
	}
	if inUserNamespace() {
		dockerd = append(dockerd, "--rootless")
	}
	// dockerd would start containerd itself, but would not wait for it on a slow machine.
	err = launch(log, func() error { _, err := os.Stat(containerd); return err },
		"containerd", "--config", runDir+"/containerd.toml", "--address", containerd, "--log-level", "warn",
		"--root", DataDir+"/containerd", "--state", runDir+"/containerd")
	if err == nil {
		err = launch(log, ping, dockerd...)
	}
	if err != nil {
		return fmt.Errorf("%w: %s", err, lastLine(logFile))
	}
	return os.Chown(socket, user, -1)
}

// prepare returns the daemons' log. They get settings of their own, since those in /etc are for the host's engine.
func prepare() (*os.File, error) {
	_, err := LinkSelf("runc")
	for _, dir := range []string{runDir, "/run/containerd"} {
		err = errors.Join(err, os.MkdirAll(dir, 0o711), unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0711"))
	}
	if _, missing := os.Lstat("/var/run"); errors.Is(missing, fs.ErrNotExist) {
		err = errors.Join(err, os.Symlink("/run", "/var/run"))
	}
	err = errors.Join(err, os.Setenv("PATH", binDir+":"+systemPath), os.MkdirAll(filepath.Dir(logFile), 0o755),
		os.WriteFile(runDir+"/daemon.json", []byte("{}\n"), 0o600),
		os.WriteFile(runDir+"/containerd.toml", []byte("version = 2\ndisabled_plugins = [\"io.containerd.grpc.v1.cri\"]\n"), 0o600))
	if err != nil {
		return nil, err
	}
	return os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o644)
}

// showOnlyCgroup2 gives the daemons mounts of their own, in which runc finds cgroups that it can tell are not for it.
func showOnlyCgroup2() error {
	goruntime.LockOSThread() // this thread starts them
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	var mounted unix.Statfs_t
	if unix.Statfs("/sys/fs/cgroup", &mounted) == nil && mounted.Type == unix.CGROUP2_SUPER_MAGIC {
		return nil
	}
	return os.NewSyscallError("mount cgroup2", unix.Mount("cgroup2", "/sys/fs/cgroup", "cgroup2", unix.MS_RDONLY, ""))
}

func inUserNamespace() bool {
	ids, _ := os.ReadFile("/proc/self/uid_map") // a kernel without them has no such file
	return len(ids) > 0 && !strings.Contains(string(ids), "4294967295")
}

// launch starts a daemon, and waits until it is ready.
func launch(log *os.File, ready func() error, args ...string) error {
	const patience = 5 * time.Minute
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for late := time.After(patience); ready() != nil; {
		select {
		case <-ended: //nolint:errcheck // Its state says more.
			return fmt.Errorf("%s ended (%s)", args[0], cmd.ProcessState)
		case <-late:
			return fmt.Errorf("%s was not ready after %s", args[0], patience)
		case <-time.After(50 * time.Millisecond):
		}
	}
	return nil
}

func ping() error {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) },
	}}
	response, err := client.Get("http://docker/_ping")
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func lastLine(path string) string {
	data, _ := os.ReadFile(path) // the error then has no detail
	text := strings.TrimSpace(string(data))
	return text[strings.LastIndexByte(text, '\n')+1:]
}
