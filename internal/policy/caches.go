package policy

import (
	"errors"
	"path"
	"slices"

	"sbxd/internal/policy/jsonc"
)

// Cache is a directory that lasts between the runs of one project, and that can be lost without harm.
type Cache struct {
	Name   string `json:"name" since:"3"`
	Target string `json:"target" since:"3"`
	// Exclusive is for a tool whose locks do not reach other sandboxes. Sandboxes that run at once then get one each.
	Exclusive bool `json:"exclusive,omitempty" since:"3"`
}

// Check refuses a cache that cannot be made.
func (c Cache) Check() error {
	if len(c.Name) > 16 || !volumeName().MatchString(c.Name) {
		return errors.New("a cache's name has up to 16 letters, digits, -, _ and ., and starts with a letter or digit")
	}
	return CheckTarget(c.Target)
}

// addCache adds a cache, in place of any with its name or at its target.
func (p *Provision) addCache(c Cache) {
	replaced := func(old Cache) bool { return old.Name == c.Name || path.Clean(old.Target) == path.Clean(c.Target) }
	p.Caches = append(slices.DeleteFunc(p.Caches, replaced), c)
}

func (f *File) decodeCaches(exclusive bool) jsonc.Decoder {
	return func(v jsonc.Value) error {
		return v.Map(func(name string, v jsonc.Value) error {
			target, err := v.Text()
			if err != nil {
				return err
			}
			c := Cache{name, target, exclusive}
			f.addCache(c)
			return c.Check()
		})
	}
}
