package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/learn"
	"sbxd/internal/outfile"
	"sbxd/internal/textfile"
)

// learner serves --learn.
type learner struct {
	file   *outfile.File
	lesson *learn.Lesson
}

// startLearning may change the run, which has not been sent yet.
func startLearning(file *outfile.File, run *api.Run) (*learner, error) {
	l := &learner{file, learn.New(run.Allow)}
	run.Allow = append(run.Allow, learn.Everything)
	text, err := l.read()
	if err == nil {
		_, _, err = l.lesson.AddTo(file.Path, text)
	}
	return l, err
}

func (l *learner) record(r audit.Record) { l.lesson.Add(r) }

// read returns the file's text, which is nil if there is no file.
func (l *learner) read() ([]byte, error) {
	f, err := l.file.Read()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := textfile.Decode(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.file.Path, err)
	}
	return text, nil
}

// finish is called when the sandbox has ended.
func (l *learner) finish() error {
	if err := l.write(); err != nil {
		alone, _, _ := l.lesson.AddTo("", nil) // with too many rules, there is nothing to show
		return fmt.Errorf("--learn: %w\nThis is what was learnt:\n%s", err, alone)
	}
	if l.lesson.Incomplete {
		fmt.Fprintf(os.Stderr, "sbxd: records were lost, so %s may lack a host; learning again adds to it\n", displayPath(l.file.Path))
	}
	return nil
}

func (l *learner) write() error {
	text, err := l.read()
	if err != nil {
		return err
	}
	text, changed, err := l.lesson.AddTo(l.file.Path, text)
	if err != nil || !changed {
		return err
	}
	return l.file.Replace(bytes.NewReader(text))
}
