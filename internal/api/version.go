package api

import (
	"fmt"
	"reflect"
	"strconv"
)

// Version is the latest version of the protocol.
//
// A service ignores fields that it does not know, but refuses a version that it does not know. So a field that is added
// to a request, at any depth, gets a tag with the version that brought it, as in `since:"2"`, and its zero value must
// mean what its absence meant before. A request is sent with the lowest version that has all the fields which it uses.
const Version = 4

const firstVersion = 1

// versionNeeded returns the lowest version of the protocol that can carry a value.
func versionNeeded(value reflect.Value) int {
	needed := firstVersion
	switch value.Kind() {
	case reflect.Pointer:
		return versionNeeded(value.Elem())
	case reflect.Struct:
		for field, inner := range value.Fields() {
			if (field.IsExported() || field.Anonymous) && isUsed(inner) {
				needed = max(needed, versionOf(field), versionNeeded(inner))
			}
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		if kind := value.Type().Elem().Kind(); kind == reflect.Uint8 || kind == reflect.String {
			break // files and lists of rules are long, and have no fields
		}
		for _, element := range value.Seq2() {
			needed = max(needed, versionNeeded(element))
		}
	}
	return needed
}

func isUsed(value reflect.Value) bool {
	if value.Kind() == reflect.Slice || value.Kind() == reflect.Map {
		return value.Len() > 0
	}
	return !value.IsZero()
}

// versionOf returns the version that brought a field.
func versionOf(field reflect.StructField) int {
	version, _ := strconv.Atoi(field.Tag.Get("since")) // a test checks the tags
	return max(version, firstVersion)
}

// checkVersion refuses a request's version unless it is from the first up to ours.
func checkVersion(version, ours int) error {
	if version >= firstVersion && version <= ours {
		return nil
	}
	err := fmt.Errorf("the service speaks version %d of the protocol, not %d; restart it after an upgrade", ours, version)
	if version > ours {
		return &Error{OldService, err}
	}
	return err
}

// FromSupervisor corrects the advice in an error from a sandbox's supervisor. A supervisor refuses a newer request in
// the service's words, but restarting the service does not replace it.
func FromSupervisor(sandbox string, err error) error {
	if CodeOf(err) != OldService {
		return err
	}
	return Errorf(OldSupervisor, "the sandbox %s was started by an older sbxd, which cannot do this; "+
		"take its changes out with `sbxd apply %[1]s`, and run a new sandbox", sandbox)
}
