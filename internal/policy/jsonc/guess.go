package jsonc

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Guess returns the known word that word was probably meant to be, or false if none is near.
func Guess(word string, known []string) (best string, found bool) {
	const longest = 70
	word = strings.ToLower(word[:min(len(word), longest)])
	least := 0
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(word, lower)
		if isNear(word, lower, distance) && (!found || distance < least) {
			best, least, found = candidate, distance, true
		}
	}
	return best, found
}

// isNear accepts one typo in three letters, two letters that changed places, and a word that is cut short or goes on.
func isNear(a, b string, distance int) bool {
	shorter := min(len(a), len(b))
	return distance <= shorter/3 ||
		distance == 2 && slices.Equal(sortedLetters(a), sortedLetters(b)) ||
		shorter >= 3 && a[:shorter] == b[:shorter]
}

func sortedLetters(word string) []byte { return slices.Sorted(slices.Values([]byte(word))) }
