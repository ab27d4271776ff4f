package main

import (
	"flag"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
)

// boolFlag takes the config's truth values, as in --dry-run=yes.
type boolFlag struct{ *cli.BoolFlag }

func (f boolFlag) Apply(set *flag.FlagSet) error {
	if err := f.BoolFlag.Apply(set); err != nil {
		return err
	}
	for _, name := range f.Names() {
		defined := set.Lookup(name)
		defined.Value = boolValue{defined.Value}
	}
	return nil
}

type boolValue struct{ flag.Value }

func (boolValue) IsBoolFlag() bool { return true }

func (v boolValue) Set(text string) error {
	on, err := scalar.Bool(text)
	if err != nil {
		return err
	}
	return v.Value.Set(strconv.FormatBool(on))
}
