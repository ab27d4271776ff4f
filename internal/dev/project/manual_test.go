package project

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")
	inlineCode  = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func read(t *testing.T, path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

func manualPages(t *testing.T) []string {
	pages, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	return pages
}

// anchors returns those that a forge gives to a page's headings.
func anchors(page string) []string {
	var list []string
	for _, match := range heading.FindAllStringSubmatch(fencedBlock.ReplaceAllString(page, ""), -1) {
		list = append(list, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return list
}

func TestLinksLeadSomewhere(t *testing.T) {
	anchorsOf := map[string][]string{}
	for _, page := range append(manualPages(t), filepath.Join(root, "README.md")) {
		prose := inlineCode.ReplaceAllString(fencedBlock.ReplaceAllString(read(t, page), ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, page) || anchor == "" {
				continue
			}
			if anchorsOf[target] == nil {
				anchorsOf[target] = anchors(read(t, target))
			}
			assert.Contains(t, anchorsOf[target], anchor, "%s links to %s", page, target)
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	readme := read(t, root, "README.md")
	for _, page := range manualPages(t) {
		assert.True(t, strings.Contains(readme, "](docs/"+filepath.Base(page)+") |"), "the README's table lacks %s", page)
	}
}

func TestEveryMakeTargetInTheManualExists(t *testing.T) {
	makefile := read(t, root, "Makefile")
	for _, page := range append(manualPages(t), filepath.Join(root, "README.md")) {
		for _, match := range regexp.MustCompile("(?m)(?:^|`)make ([a-z-]+)(?:`|$| +[A-Z#])").FindAllStringSubmatch(read(t, page), -1) {
			assert.True(t, strings.Contains(makefile, "\n"+match[1]+":"), "%s names make %s", page, match[1])
		}
	}
}

func TestTheReadmeCountsTheRulesAndStatements(t *testing.T) {
	cited, listed := 0, 0
	for line := range strings.Lines(read(t, root, "docs/statements.md")) {
		var some, all int
		if _, err := fmt.Sscanf(line, "Rules cite %d of these %d", &some, &all); err == nil {
			cited, listed = cited+some, listed+all
		}
	}
	want := fmt.Sprintf(" %d rules cite %d of the %d ", len(rules.All()), cited, listed)
	assert.True(t, strings.Contains(read(t, root, "README.md"), want), "README.md should say%s", want)
}
