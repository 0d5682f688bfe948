package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"sbxd/internal/policy/jsonc"
)

// DefaultPIDs is the limit on a sandbox's processes and threads, if nothing sets one.
const DefaultPIDs = 4096

// Defaults is what "run" says: defaults for the flags of the same names. An empty or nil field says nothing.
type Defaults struct {
	Workspace, OnDeny string
	Isolation         Isolation
	Hide              []string
	Mounts            []Mount
	Publish           []Port
	Image             *Image

	// A limit of zero is no limit.
	Memory, PIDs *int64
	CPUs         *float64
	Timeout      *time.Duration

	Inspect, Tools, SSHAgent, AgentSettings, Docker, Nested *bool

	restrictive bool // it comes from a file that may only restrict
}

// Isolation says whether a sandbox shares the host's kernel.
type Isolation string

// The choices.
const (
	Container Isolation = "container"
	VM        Isolation = "vm"
)

// Check refuses what is neither.
func (i Isolation) Check() error {
	if i != Container && i != VM {
		return fmt.Errorf("expected container or vm, not %q", shorten(string(i)))
	}
	return nil
}

// Mount is the value of --mount. Target and Mode may be empty.
type Mount struct{ Source, Target, Mode string }

// Port is the value of --publish.
type Port struct {
	Host netip.AddrPort
	Port uint16
}

// Image has either Ref, or a Dockerfile and its Context. Its paths are absolute.
type Image struct{ Ref, Dockerfile, Context string }

// The choices of two settings, the strictest first.
var (
	workspaceModes = []string{"none", "ro", "cow", "rw"}
	onDenyModes    = []string{"refuse", "explain", "ask"}
)

// ParseMount reads SRC[:DST][:ro|rw|cow].
func ParseMount(text string) (mount Mount, err error) {
	parts := strings.Split(text, ":")
	last := parts[len(parts)-1]
	if len(parts) > 1 && slices.Contains([]string{"ro", "rw", "cow"}, last) {
		parts, mount.Mode = parts[:len(parts)-1], last
	}
	if len(parts) > 2 || slices.Contains(parts, "") {
		return mount, fmt.Errorf("--mount takes SRC[:DST][:ro|rw|cow], not %q", text)
	}
	mount.Source = parts[0]
	if len(parts) == 2 {
		mount.Target = parts[1]
	}
	return mount, nil
}

// ParsePort reads [ADDR:]HOSTPORT:PORT.
func ParsePort(text string) (Port, error) {
	spec := strings.TrimSuffix(text, "/tcp")
	i := strings.LastIndexByte(spec, ':')
	host, inside := spec[:max(i, 0)], spec[i+1:]
	if i < 0 {
		host = inside
	}
	if !strings.Contains(host, ":") || strings.HasPrefix(host, "localhost:") {
		host = "127.0.0.1:" + strings.TrimPrefix(host, "localhost:")
	}
	at, err1 := netip.ParseAddrPort(host)
	port, err2 := strconv.ParseUint(inside, 10, 16)
	if err1 != nil || err2 != nil {
		return Port{}, fmt.Errorf("-p takes TCP ports as [ADDR:]HOSTPORT:PORT, as in 8080:80, not %q", text)
	}
	return Port{Host: at, Port: uint16(port)}, nil
}

// defaultsDecoder decodes the "run" of one file.
type defaultsDecoder struct {
	*Defaults
	origin Origin
}

func (f *File) decodeRun(origin Origin) jsonc.Decoder {
	return func(v jsonc.Value) error {
		f.Run.restrictive = origin.NoSecrets != ""
		d := defaultsDecoder{&f.Run, origin}
		return v.Object(jsonc.Fields{
			"workspace":     d.choice(&d.Workspace, workspaceModes),
			"onDeny":        d.choice(&d.OnDeny, onDenyModes),
			"hide":          jsonc.Each(jsonc.Text(d.hide)),
			"mounts":        jsonc.Each(jsonc.Text(d.mount)),
			"publish":       jsonc.Each(jsonc.Scalar(d.publish)),
			"image":         jsonc.Text(d.image),
			"dockerfile":    jsonc.Text(d.dockerfile),
			"memory":        limit(d, &d.Memory, parseMemory),
			"cpus":          limit(d, &d.CPUs, parseCPUs),
			"pids":          limit(d, &d.PIDs, parsePIDs),
			"timeout":       limit(d, &d.Timeout, parseTimeout),
			"inspect":       d.toggle(&d.Inspect, true),
			"tools":         d.toggle(&d.Tools, false),
			"sshAgent":      d.toggle(&d.SSHAgent, false),
			"agentSettings": d.toggle(&d.AgentSettings, false),
			"isolation":     d.choice((*string)(&d.Isolation), []string{string(VM), string(Container)}),
			"docker":        d.toggle(&d.Docker, false),
			"nested":        d.toggle(&d.Nested, false),
		})
	}
}

// grant refuses what would give a sandbox more, if the file may only restrict.
func (d defaultsDecoder) grant(what string) error {
	if !d.restrictive {
		return nil
	}
	return fmt.Errorf(`in %s, "run" may only restrict, so it cannot have %s; `+
		"use the flag, or move it to sbxd.json and run `sbxd trust`", d.origin.NoSecrets, what)
}

// choice decodes one of the choices, of which the last is looser than the default.
func (d defaultsDecoder) choice(to *string, choices []string) jsonc.Decoder {
	return jsonc.Text(func(text string) error {
		if !slices.Contains(choices, text) {
			return fmt.Errorf("expected one of %s, not %q", strings.Join(choices, ", "), shorten(text))
		}
		*to = text
		if text == choices[len(choices)-1] {
			return d.grant(strconv.Quote(text))
		}
		return nil
	})
}

func (d defaultsDecoder) toggle(to **bool, strict bool) jsonc.Decoder {
	return func(v jsonc.Value) error {
		*to = new(bool)
		if err := jsonc.Bool(*to)(v); err != nil || **to == strict {
			return err
		}
		return d.grant(fmt.Sprint(**to, " here"))
	}
}

func (d defaultsDecoder) hide(pattern string) error {
	d.Hide = append(d.Hide, pattern)
	if strings.HasPrefix(pattern, "!") {
		return d.grant("a pattern that starts with !")
	}
	return nil
}

func (d defaultsDecoder) mount(text string) error {
	mount, err := ParseMount(text)
	mount.Source = d.origin.hostPath(mount.Source)
	d.Mounts = append(d.Mounts, mount)
	return cmp.Or(d.grant(`"mounts"`), err)
}

func (d defaultsDecoder) publish(text string) error {
	port, err := ParsePort(text)
	d.Publish = append(d.Publish, port)
	return cmp.Or(d.grant(`"publish"`), err)
}

// splitImage returns the transport and the path of an image on the host.
func splitImage(ref string) (transport, path string, onHost bool) {
	transport, path, _ = strings.Cut(ref, ":")
	return transport + ":", path, path != "" && slices.Contains([]string{"oci", "docker-archive", "rootfs"}, transport)
}

func (d defaultsDecoder) image(ref string) error {
	if transport, path, onHost := splitImage(ref); onHost {
		ref = transport + d.origin.hostPath(path)
	}
	return d.setImage(`"image"`, ref, Image{Ref: ref})
}

func (d defaultsDecoder) dockerfile(text string) error {
	path := d.origin.hostPath(text)
	return d.setImage(`"dockerfile"`, text, Image{Dockerfile: path, Context: filepath.Dir(path)})
}

func (d defaultsDecoder) setImage(key, text string, image Image) error {
	switch {
	case text == "":
		return fmt.Errorf("%s is empty; leave it out to get the host's system", key)
	case d.Image != nil:
		return errors.New(`"image" and "dockerfile" each choose the root; keep one of them`)
	}
	d.Image = &image
	return d.grant(key)
}

// hostPath returns the absolute form of a path of the host that the file names.
func (o Origin) hostPath(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(o.Home, path[1:])
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(o.Dir, path)
}

type amount interface{ ~int64 | ~float64 }

func limit[T amount](d defaultsDecoder, to **T, parse func(string) (T, error)) jsonc.Decoder {
	return jsonc.Scalar(func(text string) error {
		value, err := parse(text)
		*to = &value
		if err == nil && value == 0 {
			return d.grant("0, which is no limit")
		}
		return err
	})
}

func parseMemory(text string) (int64, error) {
	size, err := units.RAMInBytes(text)
	if err != nil || size != 0 && size < 4<<20 {
		return 0, errors.New(`expected a size from "4m" up, such as "512m" or "2g"`)
	}
	return size, nil
}

func parseCPUs(text string) (float64, error) {
	cores, err := strconv.ParseFloat(text, 64)
	if err != nil || cores != 0 && !(cores >= 0.01 && cores <= 1<<16) {
		return 0, errors.New("expected a number of cores from 0.01 up, such as 1.5")
	}
	return cores, nil
}

func parsePIDs(text string) (int64, error) {
	count, err := strconv.ParseUint(text, 10, 22)
	if err != nil {
		return 0, errors.New("expected a number of processes, such as 1000")
	}
	return int64(count), nil
}

func parseTimeout(text string) (time.Duration, error) {
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout < 0 {
		return 0, errors.New(`expected a time such as "30m" or "2h"`)
	}
	return timeout, nil
}

// merge adds what a later file says. Lists add up. For the rest the later file wins, but one that may only restrict
// wins only where it is stricter.
func (d *Defaults) merge(later Defaults) {
	if later.restrictive {
		later.Workspace = stricterChoice(cmp.Or(d.Workspace, "cow"), later.Workspace, workspaceModes)
		later.OnDeny = stricterChoice(cmp.Or(d.OnDeny, "explain"), later.OnDeny, onDenyModes)
		later.Memory = stricterLimit(d.Memory, later.Memory)
		later.CPUs = stricterLimit(d.CPUs, later.CPUs)
		later.PIDs = stricterLimit(cmp.Or(d.PIDs, new(int64(DefaultPIDs))), later.PIDs)
		later.Timeout = stricterLimit(d.Timeout, later.Timeout)
	}
	*d = Defaults{
		Workspace:     cmp.Or(later.Workspace, d.Workspace),
		OnDeny:        cmp.Or(later.OnDeny, d.OnDeny),
		Hide:          slices.Concat(d.Hide, later.Hide),
		Mounts:        slices.Concat(d.Mounts, later.Mounts),
		Publish:       slices.Concat(d.Publish, later.Publish),
		Image:         cmp.Or(later.Image, d.Image),
		Memory:        cmp.Or(later.Memory, d.Memory),
		CPUs:          cmp.Or(later.CPUs, d.CPUs),
		PIDs:          cmp.Or(later.PIDs, d.PIDs),
		Timeout:       cmp.Or(later.Timeout, d.Timeout),
		Inspect:       cmp.Or(later.Inspect, d.Inspect),
		Tools:         cmp.Or(later.Tools, d.Tools),
		SSHAgent:      cmp.Or(later.SSHAgent, d.SSHAgent),
		AgentSettings: cmp.Or(later.AgentSettings, d.AgentSettings),
		Isolation:     cmp.Or(later.Isolation, d.Isolation),
		Docker:        cmp.Or(later.Docker, d.Docker),
		Nested:        cmp.Or(later.Nested, d.Nested),
	}
}

// stricterChoice returns wanted if it is stricter than current, or else "".
func stricterChoice(current, wanted string, choices []string) string {
	if slices.Index(choices, wanted) < slices.Index(choices, current) {
		return wanted
	}
	return ""
}

// stricterLimit returns wanted if it is stricter than current, or else nil.
func stricterLimit[T amount](current, wanted *T) *T {
	if wanted != nil && (current == nil || *current == 0 || *wanted < *current) {
		return wanted
	}
	return nil
}
