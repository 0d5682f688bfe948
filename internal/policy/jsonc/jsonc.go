// Package jsonc decodes JSON with comments strictly, with errors that give the file and the line.
package jsonc

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"

	"sbxd/internal/sys/lazy"
)

// Value is a JSON value and its place in a file.
type Value struct {
	node *hujson.Value
	file *file
}

type file struct {
	name string
	text []byte
}

// Decoder takes in a value.
type Decoder func(Value) error

// Fields maps the keys that an object may have to their decoders.
type Fields map[string]Decoder

var syntaxError = lazy.Regexp(`(?s)^hujson: line (\d+), column \d+: (.*)$`)

// Parse parses the text of the file called name.
func Parse(name string, text []byte) (Value, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return Value{}, fmt.Errorf("%s: the file is empty; it must hold a JSON object, such as {}", name)
	}
	if err := checkDepth(text); err != nil {
		return Value{}, fmt.Errorf("%s: %w", name, err)
	}
	node, err := hujson.Parse(append(slices.Clip(text), '\n')) // a comment on the last line needs its end
	if err != nil {
		m := syntaxError().FindStringSubmatch(err.Error())
		if m == nil {
			return Value{}, fmt.Errorf("%s: not valid JSON", name)
		}
		if strings.HasSuffix(m[2], "unexpected EOF") {
			return Value{}, fmt.Errorf("%s:%d: not valid JSON: the file ends early; close its brackets", name, 1+bytes.Count(bytes.TrimSpace(text), []byte("\n")))
		}
		cause, _, _ := strings.Cut(m[2], ": ") // what follows quotes the file, which may hold a secret
		return Value{}, fmt.Errorf("%s:%s: not valid JSON: %s", name, m[1], cause)
	}
	return Value{&node, &file{name, text}}, nil
}

// checkDepth keeps the parser, which recurses, from running out of stack.
func checkDepth(text []byte) error {
	const most = 100_000
	if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > most {
		return fmt.Errorf("it has more than %d brackets", most)
	}
	return nil
}

type placedError struct{ error }

// Wrap adds the value's place to err, unless it has one.
func (v Value) Wrap(err error) error {
	if _, placed := errors.AsType[placedError](err); placed || err == nil {
		return err
	}
	line := 1 + bytes.Count(v.file.text[:v.node.StartOffset], []byte("\n"))
	return placedError{fmt.Errorf("%s:%d: %w", v.file.name, line, err)}
}

func (v Value) decode(node *hujson.Value, d Decoder) error {
	child := Value{node, v.file}
	return child.Wrap(d(child))
}

// Object decodes an object whose keys must be among the fields.
func (v Value) Object(fields Fields) error {
	return v.members(func(key Value, name string, value Value) error {
		if d, ok := fields[name]; ok {
			return value.Wrap(d(value))
		}
		known := slices.Sorted(maps.Keys(fields))
		if guess, ok := Guess(name, known); ok {
			return key.Wrap(fmt.Errorf("unknown key %.60q; did you mean %q?", name, guess))
		}
		if len(known) == 0 {
			return key.Wrap(fmt.Errorf("unknown key %.60q; this object takes none", name))
		}
		return key.Wrap(fmt.Errorf("unknown key %.60q; the keys here are %s", name, strings.Join(known, ", ")))
	})
}

// Map decodes an object with keys of the user's choosing.
func (v Value) Map(visit func(key string, value Value) error) error {
	return v.members(func(_ Value, name string, value Value) error { return value.Wrap(visit(name, value)) })
}

func (v Value) members(visit func(key Value, name string, value Value) error) error {
	object, ok := v.node.Value.(*hujson.Object)
	if !ok {
		return v.Wrap(errors.New("expected an object in { }"))
	}
	seen := map[string]bool{}
	for i := range object.Members {
		member := &object.Members[i]
		key := Value{&member.Name, v.file}
		name, err := key.Text()
		if err != nil {
			return err
		}
		if seen[name] {
			return key.Wrap(fmt.Errorf("repeated key %.60q; merge the two", name))
		}
		seen[name] = true
		if err := visit(key, name, Value{&member.Value, v.file}); err != nil {
			return err
		}
	}
	return nil
}

// Text returns a string's value.
func (v Value) Text() (string, error) {
	if literal, ok := v.node.Value.(hujson.Literal); ok && literal.Kind() == '"' {
		if !utf8.Valid(literal) {
			return "", v.Wrap(errors.New("this is not UTF-8; save the file as UTF-8"))
		}
		return literal.String(), nil
	}
	return "", v.Wrap(errors.New("expected a string in double quotes"))
}

// Each decodes every element of an array.
func Each(element Decoder) Decoder {
	return func(v Value) error {
		array, ok := v.node.Value.(*hujson.Array)
		if !ok {
			return errors.New("expected a list in [ ]")
		}
		for i := range array.Elements {
			if err := v.decode(&array.Elements[i], element); err != nil {
				return err
			}
		}
		return nil
	}
}

// Text decodes a string and passes it on.
func Text(use func(string) error) Decoder {
	return func(v Value) error {
		text, err := v.Text()
		if err != nil {
			return err
		}
		return use(text)
	}
}

// String decodes a string into to.
func String[S ~string](to *S) Decoder {
	return Text(func(text string) error { *to = S(text); return nil })
}

// Strings decodes a list of strings into to.
func Strings(to *[]string) Decoder {
	return Each(Text(func(text string) error { *to = append(*to, text); return nil }))
}

// StringMap decodes an object of strings into to.
func StringMap(to *map[string]string) Decoder {
	return func(v Value) error {
		*to = map[string]string{}
		return v.Map(func(key string, value Value) (err error) {
			(*to)[key], err = value.Text()
			return err
		})
	}
}

// Int decodes a whole number, quoted or not, into to.
func Int(to *int64) Decoder {
	return func(v Value) (err error) {
		literal, _ := v.node.Value.(hujson.Literal)
		if *to, err = strconv.ParseInt(strings.Trim(string(literal), `"`), 10, 64); err != nil {
			return errors.New("expected a whole number")
		}
		return nil
	}
}

// Bool decodes true or false into to.
func Bool(to *bool) Decoder {
	return func(v Value) error {
		literal, _ := v.node.Value.(hujson.Literal)
		if kind := literal.Kind(); kind != 't' && kind != 'f' {
			return errors.New("expected true or false")
		}
		*to = literal.Bool()
		return nil
	}
}

// Version checks the version of a format whose newest is the one given.
func Version(newest int64) Decoder {
	return func(v Value) error {
		var version int64
		if err := Int(&version)(v); err != nil {
			return err
		}
		if version < 1 || version > newest {
			return fmt.Errorf("this sbxd reads version %d of the format, not %d; upgrade sbxd", newest, version)
		}
		return nil
	}
}
