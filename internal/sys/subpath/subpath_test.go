package subpath

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWithin(t *testing.T) {
	for _, c := range [][2]string{{"/a", "/a"}, {"/a/b", "/a"}, {"/a/", "/a"}, {"/a/b", "/a/"}, {"/a", "/"}, {"/", "/"}} {
		assert.True(t, Within(c[0], c[1]), c)
	}
	for _, c := range [][2]string{{"/ab", "/a"}, {"/a", "/a/b"}, {"/a/../b", "/a"}, {"/a", ""}, {"", "/"}, {"", ""}} {
		assert.False(t, Within(c[0], c[1]), c)
	}
}
