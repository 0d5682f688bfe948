package image

import (
	"fmt"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/docker/go-units"
)

// progress describes how far an image has come. An image that is ready at once shows nothing.
type progress struct {
	label string
	end   func()

	mu           sync.Mutex
	line         string // until the layers are known
	sizes, reads []int64
	finished     int
}

func newProgress(label string, show func(string)) *progress {
	const interval = 100 * time.Millisecond
	p := &progress{label: path.Base(label), line: "looking it up"}
	ending := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for shown := ""; ; {
			select {
			case <-time.After(interval):
				if line := p.String(); line != shown {
					shown = line
					show(line)
				}
			case <-ending:
				if shown != "" {
					show("")
				}
				return
			}
		}
	})
	p.end = func() { close(ending); drawing.Wait() }
	return p
}

func (p *progress) status(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.line = strings.ReplaceAll(line, "\n", " ")
}

// start switches to counting layers. Their sizes may be unknown.
func (p *progress) start(layers int, sizes []int64) *progress {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sizes, p.reads = make([]int64, layers), make([]int64, layers)
	copy(p.sizes, sizes)
	return p
}

func (p *progress) count(layer int, read int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if layer >= 0 && layer < len(p.reads) { // the fetcher can send any number
		p.reads[layer] = read
	}
}

func (p *progress) done(layer int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reads[layer] = max(p.reads[layer], p.sizes[layer])
	p.finished++
}

func (p *progress) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sizes == nil {
		return fmt.Sprintf("%.30s: %s", p.label, p.line)
	}
	var read, total float64
	for n, size := range p.sizes {
		read, total = read+float64(p.reads[n]), total+float64(size)
	}
	if total <= 0 {
		return fmt.Sprintf("%.30s: unpacking layer %d of %d, %s", p.label, min(p.finished+1, len(p.sizes)), len(p.sizes), units.HumanSizeWithPrecision(read, 3))
	}
	const width = 20
	filled := int(width * max(0, min(1, read/total)))
	return fmt.Sprintf("%.30s [%-*s] %s of %s", p.label, width, strings.Repeat("=", filled),
		units.HumanSizeWithPrecision(read, 3), units.HumanSizeWithPrecision(total, 3))
}
