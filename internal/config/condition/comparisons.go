package condition

import (
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"

	"github.com/mqttwarden/mqttwarden/decode"
)

// This file refuses to compare a variable with a text that it never equals. Such a rule would be silent, or would
// select the whole fleet.

// neverEquals returns what to write instead, or "" if the two may be equal.
func (r *rewriter) neverEquals(variable ast.Expr, in *loop, text string) (advice string) {
	oneOf := func(choices ...string) string {
		if slices.Contains(choices, text) {
			return ""
		}
		return `it is "` + strings.Join(choices, `" or "`) + `"`
	}
	switch {
	case isVariable(variable, in, "version"):
		return oneOf(decode.V31.String(), decode.V311.String(), decode.V5.String())
	case isVariable(variable, in, "packet"):
		return oneOf(strings.Split(typeNames(r.packets), " or ")...)
	case isVariable(variable, in, "address"):
		if network, err := parseNetwork(text); err == nil && (!network.IsSingleIP() || network.Addr().String() != text) {
			return "== and in compare texts; write " + inNetwork + "(address, ...)"
		}
	case isTopic(variable, in) && strings.ContainsAny(text, "+#"):
		return fmt.Sprintf("== and in know no wildcards; write %s(FILTER, %s), or for a list: LIST.exists(f, %[1]s(f, %[2]s))", topicMatches, variable.AsIdent())
	}
	return ""
}

func (r *rewriter) checkComparison(variable, value ast.Expr, in *loop) error {
	if text, ok := textOf(value); ok {
		if advice := r.neverEquals(variable, in, text); advice != "" {
			return r.errorAt(value, fmt.Sprintf("%s is never %q", variable.AsIdent(), text), advice)
		}
	}
	return nil
}

// checkLookup is checkComparison for each name in one of the site's lists.
func (r *rewriter) checkLookup(variable, list ast.Expr, in *loop) error {
	if !isVariable(variable, in, "address") && !isTopic(variable, in) {
		return nil
	}
	for name := range r.listOf(list).names {
		if advice := r.neverEquals(variable, in, name); advice != "" {
			return r.errorAt(list, fmt.Sprintf("%s is never %q, which is in %s", variable.AsIdent(), name, list.AsIdent()), advice)
		}
	}
	return nil
}
