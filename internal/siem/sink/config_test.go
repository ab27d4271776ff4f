package sink

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestURLs(t *testing.T) {
	for url, want := range map[string][2]string{
		"syslog://siem":                           {"syslog://siem", "//siem:514"},
		"SYSLOG+TLS://[::1]":                      {"syslog+tls://[::1]", "//[::1]:6514"},
		"file:///var/log/a%20b.json?keep=2":       {"file:/var/log/a b.json", "/var/log/a%20b.json"},
		"file:out.json":                           {"file:out.json", "out.json"},
		"file://logs/out.json":                    {"file:logs/out.json", "logs/out.json"},
		"file:///C:/out.json":                     {"file:C:/out.json", "./C:/out.json"},
		"https://h/T0/a%2Fb?sig=x%2B&format=ecs":  {"https://h", "https://h/T0/a%2Fb?sig=x%2B"},
		"webhook+https://h/x?key=SECRET&name=ops": {"ops", "https://h/x?key=SECRET"},
		"splunk+http://h:8088?token_env=T":        {"splunk+http://h:8088", "http://h:8088"},
	} {
		resolved, err := resolve(Config{URL: url})
		require.NoError(t, err, url)
		assert.Equal(t, want, [2]string{resolved.displayName, resolved.address.String()}, url)
	}
}

func TestIndexURLs(t *testing.T) {
	for rest, want := range map[string]string{
		"": "/mqttwarden", "/_bulk": "/mqttwarden", "/mine": "/mine", "/mine/_bulk": "/mine", "?index=i": "/i", "/behind/?index=i": "/behind/i",
	} {
		resolved, err := resolve(Config{URL: "opensearch+https://h:9200" + rest})
		require.NoError(t, err)
		assert.Equal(t, "https://h:9200"+want, resolved.indexURL().String())
		assert.Equal(t, format.ECS, resolved.Format)
	}
}

func TestAQuerySetsKeysOfEveryType(t *testing.T) {
	on := true
	url := "syslog+tcp://h?format=CEF&min-severity=high&rules=second-connect,resend-new-id&fold=off&timeout=2s&batch=7&queue=1MiB&max_message=4096"
	resolved, err := resolve(Config{URL: url, Fold: &on})
	require.NoError(t, err)
	assert.Equal(t, Config{
		URL: url, Format: format.CEF, MinSeverity: rules.High, Rules: []string{"second-connect", "resend-new-id"},
		Fold: new(false), Timeout: 2 * time.Second, Batch: 7, Queue: 1 << 20, MaxMessage: 4096,
	}, resolved.Config)
	assert.True(t, on, "the caller's config is its own")
}

func TestAQueryTakesTheFormsOfTheConfig(t *testing.T) {
	resolved, err := resolve(Config{URL: "splunk+https://h?token_env=T&timeout=1d&ack_timeout=2%20M&fold=No&queue=1%20mib"})
	require.NoError(t, err)
	assert.Equal(t, 24*time.Hour, resolved.Timeout)
	assert.Equal(t, 2*time.Minute, resolved.AckTimeout)
	assert.Equal(t, new(false), resolved.Fold)
	assert.EqualValues(t, 1<<20, resolved.Queue)
}

func TestMistakesAreNamedAndSecretsAreNot(t *testing.T) {
	for url, want := range map[string]string{
		"SECRET":                                     "must start with a known scheme",
		"ftp://u:SECRET@h":                           "must start with a known scheme",
		"https://u:SECRET@h/":                        "must hold no credentials",
		"opensearch+https://SECRET:1/x@h":            "must hold no credentials",
		"https://u:SECRET/x@h":                       "malformed",
		"https://h/%zzSECRET":                        "malformed",
		"splunk+https://h?token=SECRET":              "set token_file or token_env",
		"splunk+https://h?SECRET":                    "key=value",
		"splunk+https://h/SECRET":                    "a token is needed",
		"https://h/SECRET?sig=SECRET&format=xml":     "format: unknown format [hidden]: want one of",
		"syslog://h:99999":                           "port must be",
		"syslog://h?formt=cef":                       "a key in the URL's query is unknown",
		"syslog+tcp://h?ca=ca.pem":                   "ca does not apply here",
		"syslog+tcp://h?framing=array":               "want one of newline, octet-counting",
		"syslog+tls://h?cert=c.pem":                  "cert and key go together",
		"syslog://h?facility=local9":                 "unknown facility",
		"syslog://h?max_message=480":                 "1024 or more",
		"syslog://h?rules=second-conect":             "unknown rule",
		"syslog://h?min_severity=grave":              "unknown severity",
		"syslog://h?timeout=10":                      "want a duration",
		"syslog://h?batch=many":                      "want a whole number",
		"syslog://h?batch=-1":                        "must not be negative",
		"syslog://h?queue=100":                       "queue is a size in bytes",
		"file:":                                      "names no file",
		"file:x?max_size=1,5GB":                      "is no size",
		"file:x?max_size=big":                        "max_size: [hidden] is no size",
		"opensearch+http://h?format=cef":             "takes JSON documents",
		"opensearch+http://h?password_env=PASSWORD":  "username goes together",
		"https://h?token_env=A&token_file=/run/tokn": "not both",
	} {
		err := Config{URL: url}.Validate()
		require.ErrorContains(t, err, want, url)
		assert.NotContains(t, err.Error(), "SECRET")
	}
	assert.ErrorContains(t, Config{URL: "http://h", CA: "ca.pem"}.Validate(), "ca does not apply here")
}

func TestOpenRefusesWhatCannotWork(t *testing.T) {
	file := "file:" + t.TempDir() + "/out"
	for want, configs := range map[string][]Config{
		"the variable that token_env names is empty": sinks("splunk+https://localhost?token_env=SECRET"),
		"cannot read the file that token_file names": sinks("splunk+https://localhost?token_file=SECRET"),
		"ca: cannot read missing.pem":                sinks("syslog+tls://localhost?ca=missing.pem"),
		"holds no PEM":                               sinks("https://localhost?ca=config.go"),
		"/out/none":                                  sinks(file + "/none"),
		"another sink writes this file":              sinks(file+"2", file+"2?format=cef"),
		"another sink has this name":                 sinks("syslog://localhost:1?name=a", "syslog://localhost:2?name=a"),
		"listed twice":                               sinks("syslog://localhost:1", "syslog+udp://localhost:1"),
	} {
		assert.ErrorContains(t, Check(Options{Sinks: configs}), want)
		_, err := Open(Options{Sinks: configs})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "SECRET")
	}
}

func TestCheckLeavesNoTrace(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, Check(Options{SpoolDir: folder + "/spool", Sinks: sinks("file:"+folder+"/out", "https://localhost")}))
	assert.NoFileExists(t, folder+"/out")
	assert.NoDirExists(t, folder+"/spool")
}

func TestWhichSinkTakesOverABacklog(t *testing.T) {
	for name, test := range map[string]struct {
		before, after []string
		want          []int
	}{
		"reordered":                   {[]string{"http://a", "http://b"}, []string{"http://b", "http://a"}, []int{1, 0}},
		"names swapped":               {[]string{"http://a?name=x", "http://b?name=y"}, []string{"http://a?name=y", "http://b?name=x"}, []int{0, 1}},
		"moved under its name":        {[]string{"http://a?name=x"}, []string{"http://b?name=x"}, []int{0}},
		"replaced":                    {[]string{"http://a"}, []string{"http://b"}, []int{-1}},
		"another path":                {[]string{"http://a/one"}, []string{"http://a/two"}, []int{-1}},
		"claimed by its default name": {[]string{"http://a/one"}, []string{"http://b?name=http://a"}, []int{0}},
		"another format":              {[]string{"http://a"}, []string{"http://a?format=ecs"}, []int{0}},
		"one URL, two filters":        {[]string{"http://a?min_severity=high", "http://a"}, []string{"http://a", "http://a?min_severity=high"}, []int{1, 0}},
		"one URL, two accounts":       {[]string{"http://a?token_env=A", "http://a?token_env=B"}, []string{"http://a?token_env=B&format=cef", "http://a?token_env=A&format=cef"}, []int{1, 0}},
		"one URL, two names":          {[]string{"http://a?token_env=A&name=x", "http://a?token_env=B&name=y"}, []string{"http://a?token_env=C&name=y", "http://a?token_env=D&name=x"}, []int{1, 0}},
		"another account":             {[]string{"http://a?token_env=A"}, []string{"http://a?token_file=a"}, []int{0}},
		"one URL, no way to say":      {[]string{"http://a?token_env=A", "http://a?token_env=B"}, []string{"http://a?token_env=C"}, []int{-1}},
	} {
		identities := func(urls []string) (list []identity) {
			targets, err := resolveAll(sinks(urls...), &Options{})
			require.NoError(t, err)
			for _, each := range targets {
				list = append(list, each.identity())
			}
			return list
		}
		assert.Equal(t, test.want, matchBacklogs(identities(test.after), identities(test.before)), name)
	}
}

func TestNoTypoInAURLShowsItsQueryOrPassword(t *testing.T) {
	tails := []string{"?SECRET", "?SECRET=", "?SECRET==x", "?format=SECRET", "?rules=second-connect,SECRET", "?timeout=SECRET", "?timeout=12345", "?batch=SECRET",
		"?fold=SECRET", "?queue=SECRET", "?min_severity=SECRET", "?framing=SECRET", "?facility=SECRET", "?cert=config.go&key=SECRET", "?a=%zzSECRET"}
	for _, mark := range []string{"?", "&", ";", "#", ",", " "} {
		for _, before := range []string{"", ":1", "/path", "?format=cef", "?name=siem", "?ca=ca.pem", "?token_env=T"} {
			tails = append(tails, before+mark+"sig=SECRET")
		}
	}
	for _, scheme := range []string{"https://", "https:/", "https//", "htps://", "", "splunk+https://", "opensearch+https://", "syslog+tls://", "file://"} {
		rests := []string{"user:SECRET@host", "user:SECRET", "user:SECRET/x@host", "user:SECRET#x@host", "user:12345/x@host", "user:12345?x@host"}
		if scheme == "file://" {
			rests = rests[:1]
		}
		for _, tail := range tails {
			rests = append(rests, "host"+tail)
		}
		for _, rest := range rests {
			config := Config{URL: scheme + rest}
			err := Check(Options{Sinks: []Config{config}})
			said := fmt.Sprint(err, hint.Of(err))
			if resolved, err := resolve(config); err == nil {
				said += resolved.displayName
			}
			assert.NotRegexp(t, "SECRET|12345", said, config.URL)
		}
	}
	assert.Equal(t, []string{`the closest name is "format"`}, hint.Of(Config{URL: "syslog://h?formt=cef"}.Validate()))
}

func TestIsNetwork(t *testing.T) {
	for url, want := range map[string]bool{"file:out": false, "syslog://h": true, "https://h": true, "syslog://": false} {
		assert.Equal(t, want, Config{URL: url}.IsNetwork(), url)
	}
}
