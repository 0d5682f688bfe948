package policy

import (
	"slices"
	"strings"
	"sync"
	"unicode"
)

// pathTree holds rules that differ only in their paths. It finds those that might match a path, at a cost that follows
// the path's length and not their number. It ignores letter case, so its caller still has to match what it finds.
type pathTree struct {
	rules []*Rule
	once  sync.Once // only the relay reads requests, so no other process pays for the tree
	root  pathNode
	edges map[pathEdge]*pathNode
}

// pathNode stands for the first segments of some patterns.
type pathNode struct {
	ending  []int       // the rules that end here
	shapes  []globShape // of the edges from here that have a star
	rest    *pathNode   // after a ** segment
	repeats bool        // it is some node's rest
}

// pathEdge is one segment of a pattern. One with stars is known by its two ends and its longest text between them.
type pathEdge struct {
	from               *pathNode
	hasStar            bool
	head, middle, tail string
}

// globShape has the lengths of an edge's texts, which say what parts of a segment to look up.
type globShape struct{ head, middle, tail int }

func (t *pathTree) build() {
	t.edges = make(map[pathEdge]*pathNode, len(t.rules))
	for i, r := range t.rules {
		node := &t.root
		for _, segment := range r.path {
			node = t.grow(node, foldCase(segment))
		}
		node.ending = append(node.ending, i)
	}
}

func (t *pathTree) grow(from *pathNode, segment string) *pathNode {
	if segment == "**" {
		if from.rest == nil {
			from.rest = &pathNode{repeats: true}
		}
		return from.rest
	}
	edge := pathEdge{from: from, head: segment}
	if strings.Contains(segment, "*") {
		texts := strings.Split(segment, "*")
		edge.hasStar, edge.head, edge.tail = true, texts[0], texts[len(texts)-1]
		for _, text := range texts[1 : len(texts)-1] {
			if len(text) > len(edge.middle) {
				edge.middle = text
			}
		}
		shape := globShape{len(edge.head), len(edge.middle), len(edge.tail)}
		if !slices.Contains(from.shapes, shape) {
			from.shapes = append(from.shapes, shape)
		}
	}
	if t.edges[edge] == nil {
		t.edges[edge] = &pathNode{}
	}
	return t.edges[edge]
}

// find returns the first rule that might match the segments and that accept takes, or nil.
func (t *pathTree) find(segments []string, accept func(*Rule) bool) *Rule {
	t.once.Do(t.build)
	reached := arrive(nil, &t.root)
	var spare []*pathNode
	for _, segment := range segments {
		segment = foldCase(segment)
		next := spare[:0]
		for _, node := range reached {
			next = t.follow(next, node, segment)
		}
		reached, spare = next, reached
	}
	var candidates []int
	for _, node := range reached {
		candidates = append(candidates, node.ending...)
	}
	slices.Sort(candidates)
	for _, i := range candidates {
		if accept(t.rules[i]) {
			return t.rules[i]
		}
	}
	return nil
}

// follow adds the nodes that segment leads to from node.
func (t *pathTree) follow(reached []*pathNode, node *pathNode, segment string) []*pathNode {
	if node.repeats {
		reached = arrive(reached, node)
	}
	reached = arrive(reached, t.edges[pathEdge{from: node, head: segment}])
	for _, shape := range node.shapes {
		end := len(segment) - shape.tail
		for at := shape.head; at+shape.middle <= end; at++ {
			edge := pathEdge{node, true, segment[:shape.head], segment[at : at+shape.middle], segment[end:]}
			reached = arrive(reached, t.edges[edge])
			if shape.middle == 0 {
				break
			}
		}
	}
	return reached
}

// arrive adds node, if there is one, and what follows it when ** stands for no segment.
func arrive(reached []*pathNode, node *pathNode) []*pathNode {
	for ; node != nil && !slices.Contains(reached, node); node = node.rest {
		reached = append(reached, node)
	}
	return reached
}

// foldCase returns one spelling for all the texts that differ only in letter case.
func foldCase(text string) string {
	return strings.Map(func(r rune) rune {
		least := r
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			least = min(least, other)
		}
		if least <= unicode.MaxASCII {
			return unicode.ToLower(least) // most paths are written so, and are then not copied
		}
		return least
	}, text)
}
