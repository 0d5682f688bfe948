package tests

import (
	"bytes"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tailscale/hujson"

	"sbxd/internal/policy"
)

const schemaFile = "../docs/policy.schema.json"

func decodeJSONC(t *testing.T, text string) any {
	standard, err := hujson.Standardize([]byte(text + "\n"))
	require.NoError(t, err, text)
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(standard))
	require.NoError(t, err, text)
	return value
}

func policySchema(t *testing.T) func(text string) error {
	schema, err := jsonschema.NewCompiler().Compile(schemaFile)
	require.NoError(t, err)
	return func(text string) error { return schema.Validate(decodeJSONC(t, text)) }
}

// everyFile is a folder in which there is a file of any name.
type everyFile struct{}

func (everyFile) Open(name string) (fs.File, error) { return fstest.MapFS{name: {}}.Open(name) }

func parsePolicy(text string) error {
	_, err := policy.ParseFile(policy.Origin{Name: "policy.json", Files: everyFile{}}, []byte(text))
	return err
}

// parserKeys lists the keys of each kind of object that the parser knows.
func parserKeys(t *testing.T) (objects []string) {
	sources, err := filepath.Glob("../internal/policy/*.go")
	require.NoError(t, err)
	for _, source := range sources {
		file, err := parser.ParseFile(token.NewFileSet(), source, nil, 0)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			if fields, ok := node.(*ast.CompositeLit); ok && fields.Type != nil && types.ExprString(fields.Type) == "jsonc.Fields" {
				var keys []string
				for _, field := range fields.Elts {
					keys = append(keys, strings.Trim(types.ExprString(field.(*ast.KeyValueExpr).Key), `"`))
				}
				slices.Sort(keys)
				objects = append(objects, strings.Join(keys, " "))
			}
		}
	}
	return objects
}

func schemaKeys(node any) (objects []string) {
	object, _ := node.(map[string]any)
	if object["additionalProperties"] == false {
		objects = append(objects, strings.Join(slices.Sorted(maps.Keys(object["properties"].(map[string]any))), " "))
	}
	for _, child := range object {
		objects = append(objects, schemaKeys(child)...)
	}
	return objects
}

func TestTheSchemaAndTheManualHaveTheParsersKeys(t *testing.T) {
	keys := parserKeys(t)
	require.ElementsMatch(t, keys, schemaKeys(decodeJSONC(t, readFile(t, schemaFile))))
	manual := readFile(t, "../docs/policy.md") + readFile(t, "../docs/credentials.md") + readFile(t, "../docs/aws.md")
	for key := range strings.FieldsSeq(strings.Join(keys, " ")) {
		assert.True(t, strings.Contains(manual, "`"+key+"`") || strings.Contains(manual, `"`+key+`":`), "the manual lacks %s", key)
	}
}

func TestTheSchemaAndTheParserAgree(t *testing.T) {
	validate := policySchema(t)
	samples := map[bool]int{}
	for line := range strings.Lines(readFile(t, "testdata/policies.txt")) {
		if verdict, text, _ := strings.Cut(line, " "); verdict == "good" || verdict == "bad" {
			good := verdict == "good"
			samples[good]++
			assert.Equal(t, good, parsePolicy(text) == nil, "the parser, on %s: %v", line, parsePolicy(text))
			assert.Equal(t, good, validate(text) == nil, "the schema, on %s: %v", line, validate(text))
		}
	}
	require.Len(t, samples, 2)
}

func TestTheBuiltInKitsFitTheSchema(t *testing.T) {
	validate := policySchema(t)
	kits, err := filepath.Glob("../internal/policy/kits/*.json")
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(kits), len(policy.BuiltInKits()))
	for _, kit := range kits {
		assert.NoError(t, validate(readFile(t, kit)), kit)
	}
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}
