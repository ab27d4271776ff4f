package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

// chooseCommand is the action of the program, and of a command that only groups others.
func chooseCommand(c *cli.Context) error {
	var names []string
	for _, command := range c.Command.VisibleCommands() {
		names = append(names, command.Name)
	}
	if !c.Args().Present() {
		if c.Command.Name == programName {
			return cli.ShowAppHelp(c)
		}
		return cli.ShowSubcommandHelp(c)
	}
	name := c.Args().First()
	next := hint.Closest(name, names)
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
		next = fmt.Sprintf(`to use this file, name a command first: "%s %s %s"`, c.Command.HelpName, commandForFile(c), name)
	}
	return hint.With(fmt.Errorf("unknown command %q", name), next, helpHint(c))
}

func commandForFile(c *cli.Context) string {
	if c.Command.Name == programName {
		return "analyze"
	}
	return c.Command.Subcommands[0].Name
}

func helpHint(c *cli.Context) string {
	return fmt.Sprintf(`run "%s --help" for the usage`, c.Command.HelpName)
}

func explainUsageErrors(commands []*cli.Command) {
	for _, command := range commands {
		command.OnUsageError = usageError
		command.HideHelpCommand = true // a capture may be called "help" or "h"
		explainUsageErrors(command.Subcommands)
	}
}

// usageError rewords the errors of package flag, which the library would follow with the whole help.
func usageError(c *cli.Context, err error, _ bool) error {
	if name, found := strings.CutPrefix(err.Error(), "flag needs an argument: -"); found {
		return hint.With(fmt.Errorf("%s needs a value", dashed(name)), helpHint(c))
	}
	name, found := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	if !found {
		return hint.With(err, helpHint(c))
	}
	var flags, owners []string
	for _, flag := range c.Command.VisibleFlags() {
		flags = append(flags, flag.Names()[0])
	}
	for _, command := range c.App.VisibleCommands() {
		if flagNamed(command, name) != nil {
			owners = append(owners, fmt.Sprintf("%q", programName+" "+command.Name))
		}
	}
	next := strings.Replace(hint.Closest(name, flags), `"`, `"--`, 1)
	if len(owners) > 0 {
		next = "it is a flag of " + strings.Join(owners, ", ") + ", and follows the command"
	}
	return hint.With(fmt.Errorf("unknown flag %s", dashed(name)), next, helpHint(c))
}

func dashed(flag string) string {
	if len(flag) == 1 {
		return "-" + flag
	}
	return "--" + flag
}

func flagNamed(command *cli.Command, name string) cli.Flag {
	for _, flag := range command.Flags {
		if slices.Contains(flag.Names(), name) {
			return flag
		}
	}
	return nil
}

func takesValue(flag cli.Flag) bool {
	documented, ok := flag.(cli.DocGenerationFlag)
	return ok && documented.TakesValue()
}

// flagsFirst moves a command's flags ahead of its other arguments. The library stops reading flags
// at the first file name, and people add them at the end.
func flagsFirst(commands []*cli.Command, args []string) []string {
	i := slices.IndexFunc(commands, func(c *cli.Command) bool { return len(args) > 0 && c.HasName(args[0]) })
	if i < 0 {
		return args
	}
	command, flags, rest := commands[i], []string{args[0]}, args[1:]
	if len(command.Subcommands) > 0 {
		return append(flags, flagsFirst(command.Subcommands, rest)...)
	}
	var operands []string
	for ; len(rest) > 0 && rest[0] != "--"; rest = rest[1:] {
		arg := rest[0]
		if arg == "-" || !strings.HasPrefix(arg, "-") {
			operands = append(operands, arg)
			continue
		}
		if arg == "-h" || arg == "--help" {
			return []string{args[0], arg}
		}
		flags = append(flags, arg)
		if takesValue(flagNamed(command, strings.TrimLeft(arg, "-"))) {
			if len(rest) == 1 {
				return flags
			}
			rest = rest[1:]
			flags = append(flags, rest[0])
		}
	}
	return slices.Concat(flags, []string{"--"}, operands, rest[min(1, len(rest)):])
}

// helpAsFlag reads "help COMMAND" as "COMMAND --help", so that a typo in it gets the usual hint.
func helpAsFlag(args []string) []string {
	if len(args) == 0 || args[0] != "help" {
		return args
	}
	return append(slices.Clone(args[1:]), "--help")
}

// noArguments refuses what would otherwise be ignored, such as an address without its flag.
func noArguments(c *cli.Context) error {
	if c.Args().Present() {
		return hint.With(fmt.Errorf("%q takes only flags, and an argument has none ahead of it", c.Command.HelpName), helpHint(c))
	}
	return nil
}
