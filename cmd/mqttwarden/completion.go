package main

import (
	"embed"
	"errors"
	"slices"
	"strings"
	"text/template"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/rules"
)

//go:embed completions
var completionTemplates embed.FS

var shells = []string{"bash", "zsh", "fish"}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name:        "completion",
		Usage:       "write the completions for bash, zsh or fish",
		ArgsUsage:   "SHELL",
		Description: "To try them in bash or zsh: source <(mqttwarden completion SHELL)",
		Action:      writeCompletions,
	}
}

// completion is what a shell can offer after some words.
type completion struct {
	// Path holds the words after the program's name.
	Path string
	// Words are its subcommands or its fixed arguments, and Files says that it takes files instead.
	Words []string
	Files bool
	Flags []flagCompletion
}

type flagCompletion struct {
	Name, Usage       string
	TakesValue, Files bool
	Words             []string
}

func writeCompletions(c *cli.Context) error {
	shell := c.Args().First()
	if c.NArg() != 1 || !slices.Contains(shells, shell) {
		return errors.New("name one shell: " + strings.Join(shells, ", "))
	}
	// Descriptions stand between single quotes, and in zsh between brackets too.
	plain := strings.NewReplacer("'", "’", "[", "(", "]", ")", `\`, "").Replace
	script, err := template.New(shell).Funcs(template.FuncMap{"join": strings.Join, "plain": plain}).ParseFS(completionTemplates, "completions/"+shell)
	if err != nil {
		return err
	}
	root := commandPath{Command: rootCommand(c.App)}
	completions := []completion{completionOf(root)}
	for _, command := range allCommands(root) {
		completions = append(completions, completionOf(command))
	}
	return script.Execute(c.App.Writer, completions)
}

func completionOf(command commandPath) completion {
	c := completion{Path: command.words}
	for _, subcommand := range command.VisibleCommands() {
		c.Words = append(c.Words, subcommand.Name)
	}
	switch command.words {
	case "completion":
		c.Words = shells
	case "rules":
		for _, rule := range rules.All() {
			c.Words = append(c.Words, rule.ID)
		}
	case "analyze", "devices", "trace", "config check":
		c.Files = true
	}
	for _, flag := range flagsOf(command.Command) {
		name := strings.TrimLeft(flag.names[0], "-")
		c.Flags = append(c.Flags, flagCompletion{
			Name: name, Usage: flag.usage, TakesValue: flag.value != "", Words: flagChoices(command.words, name),
			Files: strings.HasPrefix(flag.value, "FILE") || flag.value == "DIR",
		})
	}
	return c
}

func flagChoices(command, flag string) []string {
	switch {
	case flag == "fail-on":
		return config.Choices("sinks.min_severity")
	case flag == "events":
		return []string{"connect", "subscribe", "close", "all"}
	case flag == "format" && command != "proxy" && command != "analyze":
		return rulesFormats
	case flag == "state":
		return devices.States()
	case flag == "sort":
		return devices.Sorts()
	}
	for _, s := range allSettings() {
		if s.flag == flag {
			return config.Choices(s.key)
		}
	}
	return nil
}
