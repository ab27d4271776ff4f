package condition

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

// Error is a mistake in an expression.
type Error struct {
	// Offset counts the bytes ahead of it. It is 0 for a mistake of the whole expression.
	Offset  int
	Message string
}

func (e *Error) Error() string { return e.Message }

// offsetOf turns a line and a column, which counts characters, into bytes.
func (c *compiler) offsetOf(at common.Location) int {
	line, column := 1, 0
	for offset, r := range c.source {
		if line > at.Line() || line == at.Line() && column >= at.Column() {
			return offset
		}
		if column++; r == '\n' {
			line, column = line+1, 0
		}
	}
	return len(c.source)
}

// startOf returns where an expression starts. CEL places one at its operator or its parenthesis.
func (c *compiler) startOf(tree *ast.AST, e ast.Expr) int {
	start := len(c.source)
	_ = walk(e, nil, func(part ast.Expr, _ *loop) error {
		if at := tree.SourceInfo().GetStartLocation(part.ID()); at.Line() > 0 {
			offset := c.offsetOf(at)
			if function, _ := callOf(part); function != "" {
				offset = len(strings.TrimSuffix(c.source[:offset], function))
			} else if strings.HasSuffix(c.source[:offset]+".", listPrefix) {
				offset -= len(listPrefix) - 1
			}
			start = min(start, offset)
		}
		return nil
	})
	return start
}

func (r *rewriter) errorAt(e ast.Expr, message string, hints ...string) error {
	return hint.With(&Error{Offset: r.startOf(r.tree, e), Message: message}, hints...)
}

// otherLanguages says how CEL writes what people bring from elsewhere.
var otherLanguages = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile(`[“”‘’]`), "use straight quotes"},
	{regexp.MustCompile(`\bnot in\b`), "write !(a in b)"},
	{regexp.MustCompile(`(?i)\b(and|or|not) `), `write && for "and", || for "or" and ! for "not"`},
	{regexp.MustCompile(`[^=!<>]=[^=]`), "write == to compare"},
}

// expecting is the end of a parser's message, which lists tokens by their names in the grammar.
var expecting = regexp.MustCompile(` expecting (\{.*|<EOF>)$`)

func (c *compiler) syntaxError(e *cel.Error) error {
	message := expecting.ReplaceAllString(strings.TrimPrefix(e.Message, "Syntax error: "), "")
	message = strings.NewReplacer("mismatched input", "unexpected", "extraneous input", "unexpected", "'<EOF>'", "end",
		"token recognition error at:", "cannot read", "no viable alternative at input", "cannot read").Replace(message)
	err := error(&Error{Offset: c.offsetOf(e.Location), Message: "syntax error: " + message})
	for _, other := range otherLanguages {
		if other.pattern.MatchString(c.source) {
			return hint.With(err, other.advice)
		}
	}
	return err
}

var noOverload = regexp.MustCompile(`^found no matching overload for '(.*)' applied to '(.*)'$`)

func (c *compiler) typeError(e *cel.Error) error {
	err := &Error{Offset: c.offsetOf(e.Location), Message: e.Message}
	match := noOverload.FindStringSubmatch(e.Message)
	if match == nil {
		return err
	}
	function, advice := match[1], ""
	if symbol, isOperator := operators.FindReverse(function); isOperator && symbol != "" {
		function = symbol
	}
	switch {
	case function == "!":
		advice = "! binds tightly: write !(a in b), or a != b"
	case strings.Contains(c.source, "version") && strings.Contains(match[2], "string"):
		advice = `version is a text: "3.1", "3.1.1" or "5.0"`
	}
	err.Message = fmt.Sprintf("%s cannot be applied to %s", function, match[2])
	return hint.With(err, advice)
}

// sharePrefix also finds it in a regular expression.
var sharePrefix = regexp.MustCompile(`^\^?\\?\$share(/|$)`)

// checkNames finds the first name that means nothing. CEL would too, but without saying what is like it.
func (c *compiler) checkNames(tree *ast.AST) error {
	isList, testsType, usesFilters := map[int64]bool{}, mentions(tree, "packet"), mentions(tree, "filters")
	return walk(tree.Expr(), nil, func(e ast.Expr, in *loop) error {
		fail := func(offset int, message string, hints ...string) error {
			return hint.With(&Error{Offset: offset, Message: message}, hints...)
		}
		at := func() int { return c.offsetOf(tree.SourceInfo().GetStartLocation(e.ID())) }
		text, _ := textOf(e)
		switch function, _ := callOf(e); {
		case usesFilters && sharePrefix.MatchString(text):
			return fail(at(), `the filters come without their "$share/GROUP/"`, "shared says whether one had that")
		case e.Kind() == ast.SelectKind && isVariable(e.AsSelect().Operand(), in, "lists"):
			name := e.AsSelect().FieldName()
			if _, isList[e.AsSelect().Operand().ID()] = c.lists[name]; !isList[e.AsSelect().Operand().ID()] {
				return fail(at()+1, fmt.Sprintf("there is no list %q", name), hint.Closest(name, slices.Sorted(maps.Keys(c.lists))), `declare it under "lists"`)
			}
		case function != "" && !c.env.HasFunction(function):
			return fail(len(strings.TrimSuffix(c.source[:at()], function)), fmt.Sprintf("unknown function %q", function), hint.Closest(function, c.functions()))
		case e.Kind() == ast.IdentKind && in.binding(e.AsIdent()) == nil && !isList[e.ID()]:
			if message, advice := c.explainName(e.AsIdent(), testsType); message != "" {
				return fail(at(), message, advice)
			}
		}
		return nil
	})
}

func mentions(tree *ast.AST, variable string) (found bool) {
	_ = walk(tree.Expr(), nil, func(e ast.Expr, in *loop) error {
		found = found || isVariable(e, in, variable)
		return nil
	})
	return found
}

// explainName returns "" for a variable that the rule has. It needs that in each packet type, unless it tells them apart.
func (c *compiler) explainName(name string, testsType bool) (message, advice string) {
	var known []string
	for _, other := range slices.Sorted(maps.Keys(variables)) {
		if variables[other].isIn(c.packets) {
			known = append(known, other)
		}
	}
	for _, list := range slices.Sorted(maps.Keys(c.lists)) {
		known = append(known, listPrefix+list)
	}
	switch v := variables[name]; {
	case slices.Contains(known, name):
		lacking := slices.DeleteFunc(slices.Clone(c.packets), func(t decode.Type) bool { return v == nil || v.isIn([]decode.Type{t}) })
		if len(lacking) == 0 || testsType {
			return "", ""
		}
		return fmt.Sprintf("%s has no %q; %s has", typeNames(lacking), name, typeNames(v.packets)),
			fmt.Sprintf(`write a rule for each type, or test that first, as in: packet != "%s" && ...`, lacking[0])
	case v != nil:
		if name == "topic" && variables["filters"].isIn(c.packets) {
			advice = `go through its filters, as in: filters.exists(f, ` + topicOverlaps + `("secret/#", f))`
		}
		return fmt.Sprintf("%s has no %q; %s has", typeNames(c.packets), name, typeNames(v.packets)), advice
	case name == "password" || name == "payload":
		return "a rule never sees a " + name, `it has "has_password" and "payload_size"`
	default:
		if advice = hint.Closest(name, known); advice == "" {
			advice = "put a text in quotes; the names are " + strings.Join(known, ", ")
		}
		return fmt.Sprintf("unknown name %q", name), advice
	}
}

func typeNames(packets []decode.Type) string {
	names := make([]string, len(packets))
	for i, t := range packets {
		names[i] = t.String()
	}
	return strings.Join(names, " or ")
}

// functions lists those that an expression can name.
func (c *compiler) functions() []string {
	names := slices.Collect(maps.Keys(c.env.Functions()))
	for _, macro := range c.env.Macros() {
		names = append(names, macro.Function())
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return !unicode.IsLetter(rune(name[0])) })
}
