package config

import (
	"encoding"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

// decoder fills a Config from YAML nodes. Unlike the library's, it knows the line of every value
// and the keys that a section has, and it takes one value where a list or a section may stand.
type decoder struct {
	// file is the path of the config. For an Assignment it is empty, and source is set.
	file, source string
	lines        []string
	config       *Config
}

// mainKeys names, for each section that has one, the key that a bare value stands for.
var mainKeys = map[reflect.Type]string{
	reflect.TypeFor[RuleSetting](): "action",
	reflect.TypeFor[Listener]():    "listen",
	reflect.TypeFor[Upstream]():    "url",
	reflect.TypeFor[Store]():       "url",
	reflect.TypeFor[Admin]():       "listen",
	reflect.TypeFor[sink.Config](): "url",
	reflect.TypeFor[Folder]():      "dir",
	reflect.TypeFor[NameList]():    "file",
	reflect.TypeFor[Log]():         "level",
}

func (d *decoder) place(node *yaml.Node) string {
	if d.source != "" {
		return d.source
	}
	return fmt.Sprintf("%s:%d", d.file, node.Line)
}

func (d *decoder) origin(node *yaml.Node) origin {
	return origin{place: d.place(node), inFile: d.source == ""}
}

// decodeFile takes the custom rules first, since any other key may name one.
func (d *decoder) decodeFile(root *yaml.Node) error {
	if root.Kind == yaml.MappingNode {
		err := d.eachEntry(root, "", func(name, value *yaml.Node) error {
			if !sameKey(name.Value, customRulesKey) {
				return nil
			}
			return d.decode(value, reflect.ValueOf(&d.config.CustomRules).Elem(), customRulesKey)
		})
		if err == nil {
			err = d.config.checkCustomRules()
		}
		if err != nil {
			return err
		}
	}
	return d.decode(root, reflect.ValueOf(d.config).Elem(), "")
}

func (d *decoder) decode(node *yaml.Node, target reflect.Value, key string) error {
	return d.decodeField(node, field{value: target}, key)
}

func (d *decoder) decodeField(node *yaml.Node, f field, key string) error {
	node = followAlias(node)
	if isNull(node) {
		if slices.Contains([]reflect.Kind{reflect.Struct, reflect.Map, reflect.Slice}, f.value.Kind()) {
			return nil
		}
		// A template that left "mode:" or "client_ca:" empty must not quietly mean the lenient default.
		return d.origin(node).wrap(key, hint.With(errors.New("this key has no value"), hashHint(key), "give it one, or remove it for the default"))
	}
	d.config.origins[key] = d.origin(node)
	target := f.value
	if target.Kind() == reflect.Pointer {
		target.Set(reflect.New(target.Type().Elem()))
		target = target.Elem()
	}
	if expression, ok := target.Addr().Interface().(*Expression); ok {
		return d.decodeExpression(node, expression, key)
	}
	_, isText := target.Addr().Interface().(encoding.TextUnmarshaler)
	switch kind := target.Kind(); {
	case kind == reflect.Struct && !isText:
		return d.decodeSection(node, target, key)
	case kind == reflect.Map:
		return d.decodeMap(node, target, key)
	case kind == reflect.Slice && !isText:
		return d.decodeList(node, target, key)
	case node.Kind != yaml.ScalarNode:
		return d.origin(node).wrap(key, errors.New("want one value here, not a list or a section"))
	}
	text := node.Value
	if err := checkNoSecretURL(f, key, text); err != nil {
		return d.origin(node).wrap(key, err)
	}
	if d.file != "" && namesFile(key) && text != "" && !filepath.IsAbs(text) && (key != "data" || !isOff(text)) {
		if text = filepath.Join(filepath.Dir(d.file), text); key == "data" && isOff(text) {
			text = "./" + text // a folder of that name
		}
	}
	if err := setScalar(target, text, key, f.choices); err != nil {
		return d.origin(node).wrap(key, err)
	}
	return nil
}

// namesFile reports whether a key holds a path, which in a config is relative to that file.
func namesFile(key string) bool {
	dot := strings.LastIndex(key, ".")
	if strings.HasSuffix(key[:max(dot, 0)], "].headers") {
		return false
	}
	key = key[dot+1:]
	return strings.HasSuffix(key, "_file") || slices.Contains([]string{"ca", "client_ca", "crl", "cert", "key", "dir", "data", "file"}, key)
}

func (d *decoder) decodeSection(node *yaml.Node, section reflect.Value, key string) error {
	if section.Type() == reflect.TypeFor[NameList]() && node.Kind == yaml.SequenceNode {
		node = mappingNode("names", node)
	}
	if isEmptyCollection(node) {
		return nil
	}
	if main := mainKeys[section.Type()]; main != "" && node.Kind != yaml.MappingNode {
		node = mappingNode(main, node)
	}
	fields := fieldsOf(section)
	return d.eachEntry(node, key, func(name, value *yaml.Node) error {
		i := slices.IndexFunc(fields, func(f field) bool { return sameKey(f.key, name.Value) })
		if i < 0 {
			err := d.unknownKey(name.Value, fields)
			if node.Style&yaml.FlowStyle != 0 && isNull(value) {
				err = hint.With(err, "between { and }, a value with a comma needs quotes")
			}
			return d.origin(name).wrap(key, err)
		}
		if section.Type() == reflect.TypeFor[Override]() && fields[i].value.Kind() == reflect.Slice && isNull(value) {
			value = &yaml.Node{Kind: yaml.SequenceNode} // an empty condition is an error, not no condition
		}
		path := subkey(key, fields[i].key)
		err := d.decodeField(value, fields[i], path)
		if !isNull(value) {
			d.config.origins[path] = d.origin(name)
		}
		return err
	})
}

func (d *decoder) unknownKey(name string, fields []field) error {
	// What follows the colon is a value, and may be a secret.
	switch key, value, joined := strings.Cut(name, ":"); {
	case strings.ContainsAny(key, "/?=&@") || strings.HasPrefix(value, "//"):
		return hint.With(errors.New("a URL, or a piece of one, stands where a key should"), "put each URL in quotes, behind its key")
	case joined:
		return fmt.Errorf("no space follows %q", key+":")
	}
	keys := make([]string, len(fields))
	for i, f := range fields {
		keys[i] = f.key
	}
	misplaced := ""
	if _, err := d.config.RuleNamed(name); err == nil {
		misplaced = `a rule belongs under "rules:", indented`
	}
	return hint.With(fmt.Errorf("unknown key %q", name), misplaced, hint.Closest(name, keys), "the keys here are "+strings.Join(keys, ", "))
}

func (d *decoder) decodeMap(node *yaml.Node, target reflect.Value, key string) error {
	if target.IsNil() {
		target.Set(reflect.MakeMap(target.Type()))
	}
	return d.eachEntry(node, key, func(name, value *yaml.Node) error {
		index, element := reflect.New(target.Type().Key()).Elem(), reflect.New(target.Type().Elem()).Elem()
		if err := d.setIndex(index, name.Value, key); err != nil {
			return d.origin(name).wrap("", err)
		}
		if fromFile := target.MapIndex(index); fromFile.IsValid() {
			element.Set(fromFile) // a flag replaces only its own key
		}
		if err := d.decode(value, element, subkey(key, index.String())); err != nil {
			return err
		}
		target.SetMapIndex(index, element)
		return nil
	})
}

func (d *decoder) setIndex(index reflect.Value, name, key string) error {
	if index.Type() != reflect.TypeFor[RuleID]() {
		return setScalar(index, name, key, nil)
	}
	rule, err := d.config.RuleNamed(name)
	index.SetString(rule.ID)
	return err
}

func (d *decoder) decodeList(node *yaml.Node, list reflect.Value, key string) error {
	items := node.Content
	if node.Kind != yaml.SequenceNode && !isEmptyCollection(node) {
		items = []*yaml.Node{node}
	}
	list.Set(reflect.MakeSlice(list.Type(), len(items), len(items)))
	for i, item := range items {
		if isNull(item) {
			return d.origin(item).wrap(key, hint.With(errors.New("this list has an empty item"), hashHint(key)))
		}
		if i > 0 && holdsAddresses(key) {
			if err := checkURLIsWhole(items[i-1], item); err != nil {
				return d.origin(item).wrap(key, err)
			}
		}
		if err := d.decode(item, list.Index(i), itemKey(key, i)); err != nil {
			return err
		}
	}
	return nil
}

// eachEntry visits the keys of a mapping, and then those that it merges in with "<<" and lacks.
func (d *decoder) eachEntry(mapping *yaml.Node, key string, visit func(name, value *yaml.Node) error) error {
	if isEmptyCollection(mapping) {
		return nil
	}
	visited := map[string]bool{}
	for _, source := range withMerged(nil, mapping) {
		if source.Kind != yaml.MappingNode {
			return d.origin(source).wrap(key, notASection(source))
		}
		lines := map[string]int{}
		for entry := range slices.Chunk(source.Content, 2) {
			name, canonical := entry[0], canonicalKey(entry[0].Value)
			if first, repeated := lines[canonical]; repeated {
				return d.origin(name).wrap(key, fmt.Errorf("%q is set twice: first on line %d", name.Value, first))
			}
			lines[canonical] = name.Line
			if visited[canonical] || name.ShortTag() == mergeTag {
				continue
			}
			visited[canonical] = true
			if err := visit(name, followAlias(entry[1])); err != nil {
				return err
			}
		}
	}
	return nil
}

const mergeTag = "!!merge"

// withMerged appends a mapping and all that it merges in, each once.
func withMerged(found []*yaml.Node, mapping *yaml.Node) []*yaml.Node {
	if mapping = followAlias(mapping); slices.Contains(found, mapping) {
		return found
	}
	found = append(found, mapping)
	switch merged := valueOf(mapping, "<<"); {
	case merged == nil:
	case merged.Kind == yaml.SequenceNode:
		for _, item := range merged.Content {
			found = withMerged(found, item)
		}
	default:
		found = withMerged(found, merged)
	}
	return found
}

// isEmptyCollection reports whether node is [] or {}, either of which may stand for the other.
func isEmptyCollection(node *yaml.Node) bool {
	return node.Kind != yaml.ScalarNode && len(node.Content) == 0
}

func followAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func notASection(node *yaml.Node) error {
	if node.Kind == yaml.SequenceNode {
		return hint.With(errors.New(`want "key: value" lines here, not a list`), `remove the "-" ahead of each key`)
	}
	return hint.With(errors.New(`want "key: value" lines here, not one value`), "a colon and a space follow each key")
}
