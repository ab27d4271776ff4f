// Package rules judges MQTT connections: it tracks their state and their sessions, runs the checks
// and applies the policy.
//
// It does no I/O, starts no goroutine and reads no clock. Bytes, time, gaps and closes are calls on
// a Conn, which tells its next deadline. So a proxy and a capture reader get the same verdicts.
package rules
