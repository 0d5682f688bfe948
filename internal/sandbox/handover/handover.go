// Package handover is how the service gives a new supervisor its job, its client and its BPF programs.
package handover

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"sbxd/bpf"
	"sbxd/internal/api"
	"sbxd/internal/sys/rpc"
)

// The job is the supervisor's standard input, and these are its further descriptors.
const (
	clientFD = 3 + iota
	lockFD   // held until the supervisor ends
	firstProgramFD
)

// Give sets cmd up so that its process can call Receive and Programs.
func Give[Job any](cmd *exec.Cmd, job Job, client, lock *os.File, programs bpf.Preloaded) error {
	input, err := rpc.Marshal(job)
	cmd.Stdin, cmd.ExtraFiles = bytes.NewReader(input), append([]*os.File{client, lock}, programs...)
	return err
}

// Receive returns the client's connection and the job.
func Receive[Job any]() (client *api.Conn, job Job, err error) {
	syscall.CloseOnExec(lockFD)
	if client, err = api.FileConn(os.NewFile(clientFD, "client")); err != nil {
		return nil, job, fmt.Errorf("only the service starts supervisors: %w", err)
	}
	input, err := io.ReadAll(os.Stdin)
	if err == nil {
		job, err = rpc.Unmarshal[Job](input)
	}
	if err != nil {
		return nil, job, fmt.Errorf("read the job: %w", err)
	}
	return client, job, nil
}

// Programs returns the programs that were given. Their names travel in the job.
func Programs(names []string) (programs bpf.Preloaded) {
	for i, name := range names {
		syscall.CloseOnExec(firstProgramFD + i)
		programs = append(programs, os.NewFile(uintptr(firstProgramFD+i), name))
	}
	return programs
}
