package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

// VariablePrefix starts the name of every variable that sets a key.
const VariablePrefix = "MQTTWARDEN_"

// StrayVariables returns a warning for each variable that looks like ours and that nothing reads.
// It shows no value, since that may be a secret.
func (c *Config) StrayVariables(environ, known []string) (warnings []string) {
	var names []string
	for _, entry := range environ {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, VariablePrefix) && value != "" {
			names = append(names, name)
		}
	}
	read := slices.Clone(known)
	for _, s := range c.Sinks {
		read = append(read, s.Variables()...)
	}
	for _, name := range slices.Sorted(slices.Values(names)) {
		if !slices.Contains(read, name) && !isServiceLink(name, names) {
			warnings = append(warnings, strayWarning(name, known))
		}
	}
	return warnings
}

// isServiceLink recognises what Kubernetes sets for a service called mqttwarden, or mqttwarden-admin.
func isServiceLink(name string, names []string) bool {
	return slices.ContainsFunc(names, func(other string) bool {
		service, isHost := strings.CutSuffix(other, "_SERVICE_HOST")
		return isHost && (strings.HasPrefix(name, service+"_SERVICE_") || strings.HasPrefix(name+"_", service+"_PORT_"))
	})
}

// strayWarning compares the names without their prefix, which would make any two look alike.
func strayWarning(name string, known []string) string {
	var endings []string
	for _, each := range known {
		endings = append(endings, strings.TrimPrefix(each, VariablePrefix))
	}
	warning := fmt.Sprintf("the variable %s is unknown, and is ignored", name)
	if ending := hint.MostLike(strings.TrimPrefix(name, VariablePrefix), endings); ending != "" {
		warning += "; the closest name is " + VariablePrefix + ending
	}
	return warning
}
