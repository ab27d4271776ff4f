// Package interop holds the tests of the mqttwarden binary against real brokers and client
// libraries. They have the build tag "real", and some need root.
package interop
