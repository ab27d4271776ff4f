package rules

import "github.com/mqttwarden/mqttwarden/rules/internal/budget"

// SubscriptionMemory returns what the filters and the pending requests say that they hold.
func (c *Conn) SubscriptionMemory() int {
	var u budget.Usage
	c.measure(&u)
	return u[budget.SubscriptionsPart]
}

func (c *Conn) ForgetSubscriptions() { c.free(budget.SubscriptionsPart) }
