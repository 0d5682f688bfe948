package policy

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// labelPattern is a first label with one * in it, as in *-aiplatform. The zero value matches every label.
type labelPattern struct{ prefix, suffix string }

var errBadWildcard = errors.New(
	"a wildcard is *.example.com, **.example.com, api-*.example.com (one * in the first label), or ** for every public name")

// cutLabelPattern splits a host whose first label has a * into that label and the rest.
func cutLabelPattern(host string) (labelPattern, string, error) {
	label, parent, _ := strings.Cut(host, ".")
	prefix, suffix, _ := strings.Cut(label, "*")
	if parent == "" || strings.Contains(suffix+parent, "*") {
		return labelPattern{}, "", errBadWildcard
	}
	// A Unicode label is encoded as a whole, so its parts cannot be found in the ASCII form.
	if _, ok := WireName(prefix + suffix); !ok {
		return labelPattern{}, "", errors.New("a label with a * has up to 63 ASCII letters, digits, - or _")
	}
	return labelPattern{strings.ToLower(prefix), strings.ToLower(suffix)}, parent, nil
}

func (p labelPattern) isSet() bool    { return p != labelPattern{} }
func (p labelPattern) String() string { return p.prefix + "*" + p.suffix }

// under returns the pattern with its parent, as a rule writes it.
func (p labelPattern) under(parent Name) Name { return Name(p.String()+".") + parent }

func (p labelPattern) match(label string) bool {
	rest, ok := strings.CutPrefix(label, p.prefix)
	return ok && strings.HasSuffix(rest, p.suffix)
}

// labelShape is the lengths of a pattern's two parts. Of all the patterns of one shape, only one can match a label.
type labelShape struct{ prefix, suffix int }

// labelIndex has the shapes of the patterns under each name, the longest first. The length of a label bounds their
// number, however many rules there are.
type labelIndex map[Name][]labelShape

// add notes the rule's pattern, if it has one, and returns the key to file the rule under.
func (x labelIndex) add(r *Rule) Name {
	if !r.label.isSet() {
		return r.name
	}
	shape := labelShape{len(r.label.prefix), len(r.label.suffix)}
	i, found := slices.BinarySearchFunc(x[r.name], shape, func(a, b labelShape) int {
		return cmp.Or(b.prefix+b.suffix-a.prefix-a.suffix, b.prefix-a.prefix)
	})
	if !found {
		x[r.name] = slices.Insert(x[r.name], i, shape)
	}
	return r.label.under(r.name)
}

// keys yields each key that a rule which covers name could be filed under, the most specific first.
func (x labelIndex) keys(name Name, yield func(Name) bool) {
	if !yield(name) || name == "" {
		return
	}
	label, parent := name.firstLabel(), name.parent()
	for _, shape := range x[parent] {
		if shape.prefix+shape.suffix > len(label) {
			continue
		}
		if !yield(labelPattern{label[:shape.prefix], label[len(label)-shape.suffix:]}.under(parent)) {
			return
		}
	}
	for yield(parent) && parent != "" {
		parent = parent.parent()
	}
}
