package lab

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
)

// Cmd is a command on the host. It replaces every method of exec.Cmd that would start it elsewhere.
type Cmd struct {
	*exec.Cmd
	lab *Lab
}

// Command prepares a program of the machine to run on the host, in the Project.
func (l *Lab) Command(program string, args ...string) *Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = l.Project, slices.Clone(l.Env)
	return &Cmd{cmd, l}
}

// Sbxd prepares a command of sbxd.
func (l *Lab) Sbxd(args ...string) *Cmd { return l.Command(l.binary, args...) }

// Start starts the command. If it is still running when the lab closes, it is killed.
func (c *Cmd) Start() error {
	if err := c.lab.OnHost(c.Cmd.Start); err != nil {
		return err
	}
	c.lab.mu.Lock()
	defer c.lab.mu.Unlock()
	c.lab.clients = append(c.lab.clients, c)
	return nil
}

// Run starts the command and waits for it.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Output runs the command and returns its standard output. Its errors are part of the error.
func (c *Cmd) Output() ([]byte, error) {
	var stdout, stderr bytes.Buffer
	c.Stdout, c.Stderr = &stdout, &stderr
	if err := c.Run(); err != nil {
		return stdout.Bytes(), fmt.Errorf("%s: %w: %s", c, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.Bytes(), nil
}

// CombinedOutput runs the command and returns all that it printed.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	var output bytes.Buffer
	c.Stdout, c.Stderr = &output, &output
	err := c.Run()
	return output.Bytes(), err
}
