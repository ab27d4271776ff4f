package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

func manCommand() *cli.Command {
	return &cli.Command{
		Name:   "man",
		Usage:  "write the manual page, in roff",
		Before: noArguments,
		Action: func(c *cli.Context) error {
			_, err := io.WriteString(c.App.Writer, manPage(c.App))
			return err
		},
	}
}

// commandPath is a command with the words that lead to it, such as "config check".
type commandPath struct {
	words string
	*cli.Command
}

// allCommands returns the commands under parent, each ahead of its own.
func allCommands(parent commandPath) []commandPath {
	var all []commandPath
	for _, command := range parent.VisibleCommands() {
		path := commandPath{strings.TrimSpace(parent.words + " " + command.Name), command}
		all = append(append(all, path), allCommands(path)...)
	}
	return all
}

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "\n.", "\n\\&.")

func manPage(app *cli.App) string {
	var page strings.Builder
	write := func(request, text string) { fmt.Fprintf(&page, "%s\n%s\n", request, roffEscapes.Replace(text)) }
	fmt.Fprintf(&page, ".TH MQTTWARDEN 1 \"\" \"mqttwarden %s\" \"User Commands\"\n.nh\n.ad l\n", app.Version)
	write(".SH NAME", app.Name+" - "+app.Usage)
	write(".SH SYNOPSIS\n.nf", app.UsageText)
	write(".fi\n.SH DESCRIPTION", app.Description)
	page.WriteString(".SH COMMANDS\n")
	for _, command := range allCommands(commandPath{Command: rootCommand(app)}) {
		if len(command.Subcommands) > 0 {
			continue
		}
		write(".SS", strings.Join(synopsis(app.Name+" "+command.words, command.Command), " | "))
		write(".PP", strings.TrimSpace(strings.ToUpper(command.Usage[:1])+command.Usage[1:]+". "+command.Description))
		for _, flag := range flagsOf(command.Command) {
			write(".TP\n.B "+roffEscapes.Replace(flag.synopsis()), flag.usage)
		}
	}
	page.WriteString(".SH ENVIRONMENT\n")
	write(".TP\n.B MQTTWARDEN_ADMIN_TOKEN", "The bearer token of the admin server's JSON.")
	write(".TP\n.B MQTTWARDEN_STORE_PASSWORD", "The password of the session store.")
	write(".TP\n.B NO_COLOR", "Turns colour off.")
	write(".SH EXIT STATUS", "0 for success, 1 if analyze has findings, and 2 if a command could not do its job.")
	return page.String()
}
