package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/config/condition"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// ListName is what a condition calls a list, behind "lists.".
type ListName string

// UnmarshalText refuses a name that a condition could not spell.
func (n *ListName) UnmarshalText(text []byte) error {
	*n = ListName(text)
	return condition.ValidateListName(string(text))
}

// NameList is a set of names for conditions to look up. It has either a File or Names.
type NameList struct {
	File  string
	Names []string

	// content is nil until the file has been read.
	content *condition.List
}

func (c *Config) listNames() []ListName { return slices.Sorted(maps.Keys(c.Lists)) }

func (n ListName) key() string { return subkey("lists", string(n)) }

func (c *Config) checkLists() error {
	for _, name := range c.listNames() {
		switch list := c.Lists[name]; {
		case (list.File == "") == (list.Names == nil):
			return hint.With(c.errorf(name.key(), "the list %s needs either a file or names", name),
				"write it like {file: known-ids.txt} or {names: [a, b]}")
		case list.File == "":
			list.content = condition.NewList(list.Names)
			c.Lists[name] = list
		}
	}
	return nil
}

// readLists reads the files of the lists, and binds the conditions to them.
func (c *Config) readLists() error {
	if len(c.Lists) == 0 {
		return nil
	}
	read := false
	for _, name := range c.listNames() {
		list := c.Lists[name]
		if list.File == "" {
			continue
		}
		var err error
		if list.content, err = condition.ReadList(list.File); err != nil {
			return c.errorf(subkey(name.key(), "file"), "%w", err)
		}
		c.Lists[name], read = list, true
	}
	// A list grows when a condition needs it in another form. Those with no file are bound already.
	if read {
		if err := c.compileConditions(); err != nil {
			return err
		}
	}
	return c.CheckListsFit(c.Limits.EngineLimits)
}

func (c *Config) listBytes() (total int) {
	for _, list := range c.Lists {
		if list.content != nil {
			total += list.content.Bytes()
		}
	}
	return total
}

// CheckListsFit makes the check that an engine with these limits would, so that a reload is refused before it has changed anything.
func (c *Config) CheckListsFit(limits rules.Limits) error {
	if err := limits.Holds(c.listBytes()); err != nil {
		return hint.With(c.errorf("lists", "%w", err), "raise limits.memory, which takes a restart")
	}
	return nil
}

// FilledLists names those that hold a name.
func (c *Config) FilledLists() (names []string) {
	for name, list := range c.Lists {
		if list.content != nil && list.content.Len() > 0 {
			names = append(names, string(name))
		}
	}
	return names
}

// CheckListsRemain refuses a file that was among the FilledLists and has become empty, as an unfinished write leaves
// it. A rule against strangers would then fire for the whole fleet.
func (c *Config) CheckListsRemain(filled []string) error {
	for _, name := range c.listNames() {
		if list := c.Lists[name]; list.content.Blank() && slices.Contains(filled, string(name)) {
			return hint.With(c.errorf(name.key(), "%s is now empty", list.File), `if it is to hold no name, write a comment in it: "# none"`)
		}
	}
	return nil
}

// DescribeLists returns a line for each list, such as "known: 3 names from ids.txt".
func (c *Config) DescribeLists() (lines []string) {
	for _, name := range c.listNames() {
		list := c.Lists[name]
		size, source := "the names", ""
		if list.content != nil {
			size = terminal.Count(list.content.Len(), "name")
		}
		if list.File != "" {
			source = " in " + list.File
		}
		lines = append(lines, fmt.Sprintf("%s: %s%s", name, size, source))
	}
	return lines
}

func (c *Config) listWarnings() (warnings []string) {
	for _, name := range c.listNames() {
		if !slices.ContainsFunc(c.custom, func(r rules.CustomRule) bool { return strings.Contains(r.Expression, string(name)) }) {
			warnings = append(warnings, fmt.Sprintf("no custom rule uses %s (%s), so it has no effect", name.key(), c.origins.nearest(name.key()).place))
		} else if list := c.Lists[name]; list.content.Blank() {
			warnings = append(warnings, fmt.Sprintf("%s is empty, so %s holds no name", list.File, name.key()))
		}
	}
	return warnings
}
