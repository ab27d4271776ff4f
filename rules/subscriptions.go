package rules

// subscriptionTable holds the filters of a session.
type subscriptionTable struct{}
