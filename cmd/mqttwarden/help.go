package main

import (
	"cmp"
	"io"
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

// The library's help sorts flags by name and wraps nothing. Ours keeps their order, and fits a terminal.
func init() {
	cli.HelpPrinter = func(w io.Writer, _ string, subject any) {
		command, _ := subject.(*cli.Command)
		if app, isApp := subject.(*cli.App); isApp {
			command = rootCommand(app)
		}
		_, _ = io.WriteString(w, helpText(command, terminal.StyleFor(w))) // the library takes no error
	}
}

func rootCommand(app *cli.App) *cli.Command {
	return &cli.Command{
		Name: app.Name, HelpName: app.Name, Usage: app.Usage, UsageText: app.UsageText,
		Description: app.Description, Flags: app.Flags, Subcommands: app.Commands,
	}
}

// flagHelp is what the help, the manual page and the completions say about a flag.
type flagHelp struct {
	// names start with the long one, and have their dashes.
	names []string
	// value is the name of its value, such as FILE, if it takes one.
	value, usage, group string
}

var valueName = regexp.MustCompile("`(.*?)`")

func flagsOf(command *cli.Command) []flagHelp {
	var flags []flagHelp
	for _, flag := range command.VisibleFlags() {
		usage := flag.(cli.DocGenerationFlag).GetUsage()
		help := flagHelp{usage: strings.ReplaceAll(usage, "`", ""), group: flag.(cli.CategorizableFlag).GetCategory()}
		for _, name := range flag.Names() {
			help.names = append(help.names, dashed(name))
		}
		if name := valueName.FindStringSubmatch(usage); name != nil {
			help.value = name[1]
		} else if takesValue(flag) {
			help.value = "VALUE"
		}
		if flag != cli.HelpFlag {
			flags = append(flags, help)
		}
	}
	return flags
}

func (f flagHelp) synopsis() string {
	return strings.TrimSpace(strings.Join(f.names, ", ") + " " + f.value)
}

// synopsis returns the lines that show how a command is called.
func synopsis(path string, command *cli.Command) []string {
	if len(command.Subcommands) > 0 {
		return strings.Split(cmp.Or(command.UsageText, path+" COMMAND"), "\n")
	}
	return strings.Split(cmp.Or(command.UsageText, strings.TrimSpace(path+" [flags] "+command.ArgsUsage)), "\n")
}

func helpText(command *cli.Command, style terminal.Style) string {
	page := terminal.Page{Style: style}
	heading := func(title string) {
		page.Line()
		page.Line(style.Bold(title + ":"))
	}
	page.Line(command.HelpName + ": " + command.Usage)
	heading("Usage")
	for _, line := range synopsis(command.HelpName, command) {
		page.Line("", line)
	}
	if subcommands := command.VisibleCommands(); len(subcommands) > 0 {
		heading("Commands")
		for _, subcommand := range subcommands {
			page.Prose(subcommand.Name, subcommand.Usage)
		}
	}
	groups, titles := map[string][]flagHelp{}, []string{}
	for _, flag := range flagsOf(command) {
		if groups[flag.group] = append(groups[flag.group], flag); len(groups[flag.group]) == 1 {
			titles = append(titles, flag.group)
		}
	}
	for _, title := range titles {
		heading(cmp.Or(title, "Flags"))
		for _, flag := range groups[title] {
			page.Term(flag.synopsis(), flag.usage)
		}
	}
	if command.Description != "" {
		page.Line()
		for paragraph := range strings.SplitSeq(command.Description, "\n") {
			page.Line(strings.Join(terminal.Wrap(paragraph, style.Columns()), "\n"))
		}
	}
	return page.String()
}
