// Package web holds what the report and the dashboard share: a finding as a page shows it, and the
// scripts and styles that draw it.
package web

import (
	"embed"
	"io/fs"
	"strings"
)

//go:embed assets/*.css assets/*.js
var shared embed.FS

// Bundle returns one style sheet and one script: the shared files, then those in the page's own
// assets folder. The script ends by calling the page's main.
func Bundle(own embed.FS) (style, script string) {
	return concatenate("assets/*.css", shared, own), "'use strict';\n" + concatenate("assets/*.js", shared, own) + "main();\n"
}

func concatenate(pattern string, folders ...embed.FS) string {
	var all strings.Builder
	for _, folder := range folders {
		// Neither can fail: the pattern is ours, and the files are in the binary.
		names, _ := fs.Glob(folder, pattern)
		for _, name := range names {
			content, _ := folder.ReadFile(name)
			all.Write(content)
		}
	}
	// A browser hashes the text with its line ends normalised, and a Windows checkout may have CRLF.
	return strings.ReplaceAll(all.String(), "\r\n", "\n")
}
