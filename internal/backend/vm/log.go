package vm

import (
	"bufio"
	"errors"
	"os"
	"strings"
	"sync"

	"sbxd/internal/backend/vm/channel"
	"sbxd/internal/sys/lazy"
)

// log keeps the one line of a program's output that best says why it ended. QEMU's includes the guest's console.
type log struct {
	reading sync.WaitGroup
	line    string
	final   bool // what follows is only a trace
}

var (
	timestamp = lazy.Regexp(`^\[ *[\d.]+\] *`)
	cause     = lazy.Regexp(`^(Kernel panic|` + channel.ConsoleMark + `)`)
)

func (l *log) follow(output *os.File) {
	l.reading.Go(func() {
		defer output.Close()
		for lines := bufio.NewReaderSize(output, 512); ; {
			line, err := lines.ReadSlice('\n')
			l.add(string(line))
			if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
				return
			}
		}
	})
}

func (l *log) add(line string) {
	if line = timestamp().ReplaceAllString(strings.TrimSpace(line), ""); line != "" && !l.final {
		l.line, l.final = strings.TrimPrefix(line, channel.ConsoleMark), cause().MatchString(line)
	}
}

// lastWords waits for the end of the output.
func (l *log) lastWords() string {
	l.reading.Wait()
	return l.line
}
