package rules

// StepsOf returns the work that run counts. A test that calls it must not be parallel.
func StepsOf(run func()) int {
	countingWork = true
	defer func() { countingWork = false }()
	before := workCounted.Load()
	run()
	return int(workCounted.Load() - before)
}

// SubscriptionMemory returns what the filters and the pending requests say that they hold.
func (c *Conn) SubscriptionMemory() int { return c.sessionSubscriptions().memory() + c.terms.memory() }

func (c *Conn) ForgetSubscriptions() { c.forgetSubscriptions() }
