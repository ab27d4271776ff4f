// Package condition compiles the CEL expressions of a site's own rules, and reads the lists that they name.
package condition

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

// baseEnv has all but the variables, which depend on the rule.
var baseEnv = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(append(topicFunctions(), ext.Strings(), cel.CrossTypeNumericComparisons(true),
		cel.ASTValidators(cel.ValidateHomogeneousAggregateLiterals()),
		cel.Function(inNetwork,
			cel.Overload("in_network_string", []*cel.Type{cel.StringType, cel.StringType}, cel.BoolType),
			cel.Overload("in_network_list", []*cel.Type{cel.StringType, cel.ListType(cel.StringType)}, cel.BoolType)),
	)...)
})

// Compile returns the condition of a rule for these packet types. A list may be nil if it has not been read.
// A mistake in the expression is an *Error, and has hints.
func Compile(expression string, packets []decode.Type, lists map[string]*List) (rules.Condition, error) {
	p, err := compile(expression, packets, lists)
	if err != nil {
		return nil, err
	}
	return p.evaluate, nil
}

func compile(expression string, packets []decode.Type, lists map[string]*List) (*program, error) {
	c := &compiler{source: expression, packets: packets, lists: lists}
	if strings.TrimSpace(expression) == "" {
		return nil, hint.With(&Error{Message: "the expression is empty"}, "leave it out to select every packet")
	}
	if err := c.declare(); err != nil {
		return nil, err
	}
	tree, err := c.check()
	if err != nil {
		return nil, err
	}
	estimate, err := c.estimateCost(tree)
	if err != nil {
		return nil, err
	}
	p := new(program)
	if d := (&direct{packets: packets, sets: c.sets}); estimate <= directLimit {
		p.direct = d.test(tree.NativeRep().Expr())
		p.needs = d.needs
	}
	if p.plain, err = c.env.Program(tree, cel.EvalOptions(cel.OptOptimize)); err == nil {
		p.metered, err = c.env.Program(tree, cel.EvalOptions(cel.OptOptimize), cel.CostLimit(runLimit))
	}
	if err != nil {
		return nil, &Error{Message: err.Error()}
	}
	return p, nil
}

// compiler holds what the steps of Compile share.
type compiler struct {
	source  string
	packets []decode.Type
	lists   map[string]*List
	env     *cel.Env
	sets    sets
}

const listPrefix = "lists."

func (c *compiler) declare() error {
	var options []cel.EnvOption
	for name, v := range variables {
		if v.isIn(c.packets) {
			options = append(options, cel.Variable(name, v.kind))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.lists)) {
		options = append(options, cel.Variable(listPrefix+name, cel.ListType(cel.StringType)))
	}
	base, err := baseEnv()
	if err == nil {
		c.env, err = base.Extend(options...)
	}
	return err
}

// check returns the expression as it is run: parsed, type-checked and rewritten.
func (c *compiler) check() (*cel.Ast, error) {
	tree, issues := c.env.Parse(c.source)
	if issues.Err() != nil {
		return nil, c.syntaxError(issues.Errors()[0])
	}
	if err := c.checkNames(tree.NativeRep()); err != nil {
		return nil, err
	}
	if tree, issues = c.env.Check(tree); issues.Err() != nil {
		return nil, c.typeError(issues.Errors()[0])
	}
	if result := tree.OutputType(); !result.IsExactType(cel.BoolType) {
		return nil, hint.With(&Error{Message: fmt.Sprintf("the result has the type %s, and must be true or false", result)},
			`compare it with something, as in: username == "admin"`)
	}
	err := c.rewrite(tree.NativeRep())
	if err != nil {
		return nil, err
	}
	if c.env, err = c.env.Extend(c.sets.function()...); err != nil {
		return nil, err
	}
	tree, issues = c.env.Check(tree)
	return tree, issues.Err()
}

// program runs an expression. Counting its cost takes several times as long, so that is done only for a packet
// beyond the sizes for which the cost was estimated.
type program struct {
	plain, metered cel.Program
	// direct may be nil. It needs these parts to be known.
	direct getter[bool]
	needs  rules.Part
}

func (p *program) evaluate(view *rules.View) (bool, error) {
	if p.direct != nil && view.Known(p.needs) {
		return p.direct(view), nil
	}
	return p.interpret(view)
}

func (p *program) interpret(view *rules.View) (bool, error) {
	result, _, err := p.plain.Eval(usualInput{view})
	if err != nil && errors.Is(err, errUnusual) {
		result, _, err = p.metered.Eval(anyInput{view, map[string]ref.Val{}})
	}
	switch {
	case err == nil:
		return result == types.True, nil
	case errors.Is(err, rules.ErrUnknown):
		return false, rules.ErrUnknown
	default:
		// CEL's error may point into the packet, which is gone when the caller reads it.
		return false, errors.New(strings.Clone(rules.CutText(err.Error())))
	}
}
