package condition

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
)

const (
	inNetwork = "in_network"
	// inSet takes the place of "in" on a list, and of in_network. Its arguments are a text and an index of sets.
	inSet = "@in_set"
)

// sets holds the lookups of one expression.
type sets []set

// set is a *List or *networks.
type set interface{ has(text string) bool }

func (all sets) function() []cel.EnvOption {
	return []cel.EnvOption{
		cel.Function(inSet, cel.Overload(inSet, []*cel.Type{cel.StringType, cel.IntType}, cel.BoolType),
			cel.SingletonBinaryBinding(func(value, index ref.Val) ref.Val {
				text, isText := value.(types.String)
				i, _ := index.(types.Int)
				return types.Bool(isText && all[i].has(string(text)))
			})),
		cel.CostModel(cost.Overload(inSet, cost.EvalCost(cost.Sum(cost.Const(1), cost.Scale(cost.Arg(0), 0.02))))),
	}
}

// networks is a set of them. A lookup takes one step for each length of prefix.
type networks struct {
	// prefixes holds each in its binary form.
	prefixes *List
	lengths  []int
}

func parseNetwork(text string) (netip.Prefix, error) {
	prefix, ok := scalar.Network(text)
	if !ok {
		return prefix, fmt.Errorf("%q is no address or network, such as 10.0.0.0/8", text)
	}
	return prefix, nil
}

func parseNetworks(texts iter.Seq[string]) (*networks, error) {
	var all listBuilder
	found := new(networks)
	for text := range texts {
		prefix, err := parseNetwork(text)
		if err != nil {
			return nil, err
		}
		key, _ := prefix.MarshalBinary()
		if all.add(string(key)); !slices.Contains(found.lengths, prefix.Bits()) {
			found.lengths = append(found.lengths, prefix.Bits())
		}
	}
	found.prefixes = all.list()
	return found, nil
}

func (n *networks) has(text string) bool {
	addr, err := netip.ParseAddr(text)
	return err == nil && n.hasAddr(addr.Unmap())
}

func (n *networks) hasAddr(addr netip.Addr) bool {
	for _, length := range n.lengths {
		prefix := netip.PrefixFrom(addr, length).Masked()
		if key, _ := prefix.AppendBinary(make([]byte, 0, 24)); prefix.IsValid() && n.prefixes.has(string(key)) {
			return true
		}
	}
	return false
}

// networksOf takes a text, a list of texts, or one of the site's lists.
func (r *rewriter) networksOf(e ast.Expr) (*networks, error) {
	if list := r.listOf(e); list != nil {
		found, err := list.asNetworks()
		if err != nil {
			return nil, r.errorAt(e, fmt.Sprintf("in %s, %v", e.AsIdent(), err))
		}
		return found, nil
	}
	all := []ast.Expr{e}
	if e.Kind() == ast.ListKind {
		all = e.AsList().Elements()
	}
	texts := make([]string, len(all))
	for i, one := range all {
		var ok bool
		if texts[i], ok = textOf(one); !ok {
			return nil, r.errorAt(one, "the networks must be written out, or be one of the lists", `write `+inNetwork+`(address, "10.0.0.0/8")`)
		}
		if _, err := parseNetwork(texts[i]); err != nil {
			return nil, r.errorAt(one, err.Error())
		}
	}
	return parseNetworks(slices.Values(texts))
}
