// Package systemd asks systemd for scopes. It uses systemd's private socket, which needs root but no bus daemon.
//
// It calls godbus itself, because go-systemd's client opens two connections for what a start must wait for.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

// StopSignal is what every process in a scope gets when systemd stops it.
//
// A scope has no main process, so systemd cannot signal the supervisor alone: KillMode=mixed would kill all at once,
// and KillMode=process would wait for none. This signal ends no process, and systemd would send it after any other.
const StopSignal = unix.SIGCONT

// stopTimeout is how long a scope has to end by itself, before systemd kills what is left.
const stopTimeout = 90 * time.Second

const (
	busName     = "org.freedesktop.systemd1"
	managerPath = "/org/freedesktop/systemd1"
)

// Manager is the path of a systemd's private socket.
type Manager string

// System is PID 1.
const System Manager = "/run/systemd/private"

// Scope describes a transient scope whose cgroup is delegated to us.
type Scope struct {
	Name        string
	Slice       string
	Description string
	PID         int      // its first process; it lasts as long as it has any
	After       []string // units that are stopped only once it has ended
	Dir         string   // whose filesystem is unmounted only once it has ended
}

func (s Scope) properties() []sd.Property {
	// OOMPolicy is left out. Before version 253 a scope may not have one, and since then Delegate makes it "continue".
	return []sd.Property{
		sd.PropDescription(s.Description), sd.PropSlice(s.Slice), sd.PropPids(uint32(s.PID)),
		sd.PropAfter(s.After...), sd.PropRequiresMountsFor(s.Dir),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "TasksMax", Value: dbus.MakeVariant(uint64(math.MaxUint64))}, // or DefaultTasksMax would cap --pids
		{Name: "KillSignal", Value: dbus.MakeVariant(int32(StopSignal))},
		{Name: "TimeoutStopUSec", Value: dbus.MakeVariant(uint64(stopTimeout.Microseconds()))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
}

// Start returns once the scope's first process is in its cgroup.
func (m Manager) Start(ctx context.Context, scope Scope) error {
	conn, err := m.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	signals := make(chan *dbus.Signal, 16)
	conn.Signal(signals) // a private connection gets every signal, without subscribing
	var job dbus.ObjectPath
	// The mode "fail" keeps this from cancelling a shutdown, or a stop of the slice.
	err = conn.Object(busName, managerPath).CallWithContext(ctx, busName+".Manager.StartTransientUnit", 0,
		scope.Name, "fail", scope.properties(), []sd.PropertyCollection{}).Store(&job)
	if err != nil {
		return errors.Join(ctx.Err(), err)
	}
	for signal := range signals { // until the connection ends, which it does with ctx
		if signal.Name != busName+".Manager.JobRemoved" || len(signal.Body) != 4 || signal.Body[1] != job {
			continue
		}
		if result := signal.Body[3]; result != "done" {
			return fmt.Errorf("its job ended with the result %q", result)
		}
		return nil
	}
	return errors.Join(ctx.Err(), errors.New("its job did not finish"))
}

// IsStopping reports whether systemd is stopping a scope that has started, or has queued a job to do so.
func (m Manager) IsStopping(ctx context.Context, scope string) (bool, error) {
	conn, err := m.connect(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	unit := conn.Object(busName, dbus.ObjectPath(managerPath+"/unit/"+sd.PathBusEscape(scope)))
	var job struct {
		ID   uint32
		Path dbus.ObjectPath
	}
	if err := unit.StoreProperty(busName+".Unit.Job", &job); err != nil {
		return false, err
	}
	if job.ID != 0 {
		return true, nil
	}
	var state string
	err = unit.StoreProperty(busName+".Unit.ActiveState", &state)
	return state == "deactivating", err
}

// connect returns a connection that is closed when ctx ends.
func (m Manager) connect(ctx context.Context) (*dbus.Conn, error) {
	for {
		conn, err := m.dial(ctx)
		if err == nil {
			return conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("connect to %s: %w", m, err)
		case <-time.After(100 * time.Millisecond): // nothing listens while systemd executes itself anew
		}
	}
}

func (m Manager) dial(ctx context.Context) (*dbus.Conn, error) {
	conn, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(string(m)), dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
