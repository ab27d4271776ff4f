package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

// parseDocument returns the file's one document, which is null if the file is empty.
func parseDocument(path, text string) (*yaml.Node, error) {
	if json.Valid([]byte(text)) {
		text = jsonAsYAML(text)
	}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if strings.TrimSpace(line) == "" {
			lines[i] = "" // YAML refuses a tab even here
		} else if err := checkCharacters(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
	}
	root := &yaml.Node{Kind: yaml.ScalarNode, Tag: nullTag}
	for documents := yaml.NewDecoder(strings.NewReader(strings.Join(lines, "\n"))); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(path, lines, err)
		case isNull(document.Content[0]):
		case isNull(root):
			root = document.Content[0]
		default:
			return nil, hint.With(fmt.Errorf("%s:%d: a second YAML document starts here", path, document.Line),
				`a config is one document: remove the "---"`)
		}
	}
}

var jsonEscape = regexp.MustCompile(`\\u[dD][89abAB]\w\w\\u[dD]\w\w\w|\\.`)

// jsonAsYAML rewrites what JSON allows and the YAML parser does not: tabs, \/ and surrogate pairs.
func jsonAsYAML(text string) string {
	return jsonEscape.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(escape string) string {
		var character string
		if (escape == `\/` || len(escape) > len(`\n`)) && json.Unmarshal([]byte(`"`+escape+`"`), &character) == nil {
			return character
		}
		return escape
	})
}

// falseSpace finds a wide or no-break space, as web pages have, in the indentation or after a key.
var falseSpace = regexp.MustCompile(`^[ \t-]*(?:[\w"-]+:)?([^\PZ ])`)

func checkCharacters(line string) error {
	switch {
	case strings.ContainsFunc(line, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }):
		return hint.With(errors.New("this is not text: it holds a control character"), "a config is YAML or JSON, in UTF-8 or UTF-16")
	case !utf8.ValidString(line):
		return hint.With(errors.New("this line is not valid UTF-8"), "save the file as UTF-8")
	case falseSpace.MatchString(line):
		return hint.With(fmt.Errorf("this line has %U, which only looks like a space", []rune(falseSpace.FindStringSubmatch(line)[1])[0]), "write plain spaces")
	case strings.HasPrefix(strings.TrimSpace(line), "//"):
		return hint.With(errors.New("a comment cannot start with //"), "start it with #")
	default:
		return nil
	}
}

var (
	yamlProblem   = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	tabIndent     = regexp.MustCompile(`^ *\t`)
	needsQuotes   = regexp.MustCompile(`^[^#"']*(?:[:,-] +|\[)(?:\*|\[[0-9a-fA-F:]*\]:)`)
	hashInList    = regexp.MustCompile(`^[^#]*[\[,] *#[\],]`)
	bareCondition = regexp.MustCompile(`^[^#]*\bwhen: +[^ '|>]`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

// syntaxError explains the parser's error, whose line may be that of the section around the mistake.
func syntaxError(path string, lines []string, err error) error {
	parts := yamlProblem.FindStringSubmatch(strings.ReplaceAll(err.Error(), "\n", " "))
	reported, _ := strconv.Atoi(parts[1]) // 0 if there is none
	anchor := unknownAnchor.FindStringSubmatch(parts[2])
	for i := max(0, reported-1); i < len(lines); i++ {
		if anchor != nil && !strings.Contains(lines[i], "*"+anchor[1]) {
			continue
		}
		switch {
		case tabIndent.MatchString(lines[i]):
			return hint.With(fmt.Errorf("%s:%d: this line is indented with a tab", path, i+1), "YAML is indented with spaces")
		case bareCondition.MatchString(lines[i]) && !parses(lines[i]):
			return hint.With(fmt.Errorf("%s:%d: not valid YAML", path, i+1), quoteCondition)
		case hashInList.MatchString(lines[i]):
			return hint.With(fmt.Errorf("%s:%d: not valid YAML", path, i+1), hashNeedsQuotes)
		case needsQuotes.MatchString(lines[i]):
			// The parser's own words would repeat the value, which may be a secret.
			return hint.With(fmt.Errorf("%s:%d: not valid YAML", path, i+1),
				`a value that starts with * or [ needs quotes, as in "*-test" or "[::1]:1883"`)
		}
	}
	if anchor != nil {
		parts[2] = "a value that starts with * names no anchor" // the name may be the start of a secret
	}
	next := "check the indentation, quotes and colons from this line on"
	if strings.Contains(parts[2], "cannot start any token") {
		next = "nothing may start with `, @ or % unless it is in quotes: remove this line, or quote the value"
	}
	return hint.With(fmt.Errorf("%s:%d: not valid YAML: %s", path, max(1, reported), parts[2]), next)
}

// parses reports whether a line is valid YAML on its own.
func parses(line string) bool { return yaml.Unmarshal([]byte(line), new(yaml.Node)) == nil }

const nullTag = "!!null"

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == nullTag }

// valueOf returns the value under a key of a mapping, or nil.
func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if sameKey(mapping.Content[i].Value, key) {
			return mapping.Content[i+1]
		}
	}
	return nil
}

func declaredVersion(root *yaml.Node) string {
	if node := valueOf(root, "version"); node != nil && !isNull(node) {
		return strings.TrimSuffix(node.Value, ".0")
	}
	return ""
}

func textNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

func mappingNode(key string, value *yaml.Node) *yaml.Node {
	name := textNode(key)
	name.Line = value.Line
	return &yaml.Node{Kind: yaml.MappingNode, Line: value.Line, Content: []*yaml.Node{name, value}}
}

// node returns the assignment as it would stand in a file.
func (a Assignment) node() *yaml.Node {
	node := &yaml.Node{Kind: yaml.SequenceNode}
	for _, value := range a.Values {
		node.Content = append(node.Content, textNode(value))
	}
	if len(node.Content) == 1 {
		node = node.Content[0]
	}
	keys := strings.Split(a.Key, ".")
	for i := len(keys) - 1; i >= 0; i-- {
		node = mappingNode(keys[i], node)
	}
	return node
}
