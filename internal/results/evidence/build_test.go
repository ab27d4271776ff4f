package evidence

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/transcript"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/pcap"
	"github.com/mqttwarden/mqttwarden/rules"
)

// play returns the findings of a script that get evidence. Whether they are right is not our concern.
func play(script *transcript.Script) (covered []rules.Finding) {
	run := script.Runs()[0]
	run.Trail = Trail
	findings, _ := script.Play(run)
	for _, f := range findings {
		if covers(&f) {
			covered = append(covered, f)
		}
	}
	return covered
}

func findingsOf(t *testing.T, source string) (findings []rules.Finding) {
	t.Helper()
	scripts, err := transcript.Parse("test", source)
	require.NoError(t, err)
	for _, script := range scripts {
		findings = append(findings, play(script)...)
	}
	return findings
}

// requireProof builds a finding's file, and returns it with all that a default analysis finds there.
func requireProof(t *testing.T, f *rules.Finding, source string) ([]byte, []rules.Finding) {
	t.Helper()
	file, err := build(f, "1.0")
	require.NoError(t, err, "%s\n%s", f.Message, source)
	found, err := analyze(file, setup{})
	require.NoError(t, err)
	var told []string
	for _, each := range found {
		told = append(told, fmt.Sprint(each.Rule, each.Confidence, each.Message, each.Spec, each.ClientAddr, each.Time))
	}
	if !bytes.Contains(file, []byte("depends on a setting")) {
		require.Contains(t, told, fmt.Sprint(f.Rule, f.Confidence, f.Message, f.Spec, f.ClientAddr, f.Time), source)
	}
	return file, found
}

func TestTheTranscriptsGiveTheirFindingAndNoOther(t *testing.T) {
	t.Parallel()
	proved := 0
	// Parsing a loop of hundreds of rounds is slow, and its start leaves the trail anyway.
	longLoop := regexp.MustCompile(`(?m)^for 1 \d{3}`)
	for _, folder := range []string{"core", "lost-acks", "gaps", "verdicts"} {
		paths, err := filepath.Glob("../../../rules/testdata/" + folder + "/*.mqtt")
		require.NoError(t, err)
		for _, path := range paths {
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			if longLoop.Match(source) {
				continue
			}
			for _, f := range findingsOf(t, string(source)) {
				_, found := requireProof(t, &f, path)
				assert.Len(t, found, 1, path)
				proved++
			}
		}
	}
	assert.Greater(t, proved, 40)
}

// A file cannot show a gap as it was, so its finding may give another reason for the same fault.
func TestASuspicionOnPartialKnowledgeHasAFile(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"bridged/resend-across-a-gap", "design/unique-payloads"} {
		source, err := os.ReadFile("../../../rules/testdata/" + name + ".mqtt")
		require.NoError(t, err)
		findings := findingsOf(t, string(source))
		require.NotEmpty(t, findings, name)
		for i, f := range findings {
			_, err := build(&f, "1.0")
			assert.NoError(t, err, "%s, finding %d: %s", name, i+1, f.Message)
		}
	}
}

// wildScript is a short conversation of a device that does anything.
func wildScript(random *rand.Rand) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	connect := "> CONNECT v=" + pick("3", "4", "5")
	script := connect + " clean=" + pick("0", "1") + "\n< CONNACK\n"
	for range 4 + random.IntN(12) {
		id, payload := " pid="+pick("1", "2", "3", "4"), " payload="+pick("a", "a", "b")
		publish := "> PUBLISH qos=" + pick("1", "1", "2") + " dup=" + pick("0", "0", "1") + id + payload
		script += pick(publish, publish, publish, "> PUBLISH qos=1"+id+payload+"\n< PUBACK"+id,
			"< PUBACK"+id, "< PUBREC"+id, "> PUBREL"+id, "wait 1.5s", "downlink off", "> PINGREQ\n< PINGRESP",
			"reconnect\n"+connect+" clean=0\n< CONNACK present=1", "reconnect\n"+connect+" clean=1\n< CONNACK", "< PUBCOMP"+id, "downlink on",
			pick("> SUBSCRIBE filter=f"+id, connect+pick(" will=w", " user=u pass=p", " keepalive=9", " id=b", " bridge=1", " cut=3")),
		) + "\n"
	}
	return script
}

func TestWildConversationsAreProvedToo(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	proved := 0
	for range 60 {
		source := wildScript(random)
		for _, f := range findingsOf(t, source) {
			if withRole(f.Trail, rules.Original) != nil {
				requireProof(t, &f, source)
				proved++
			}
		}
	}
	assert.Greater(t, proved, 30)
}

func TestSecondConnectsKeepTheirCase(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("d", 300)
	for _, source := range []string{
		"> CONNECT v=5 auth_method=m auth_data=a\n> CONNECT auth_method=m auth_data=b",
		"> CONNECT v=5 receive_max=5\n< CONNACK\n> CONNECT receive_max=6",
		"> CONNECT v=5 id=\n< CONNACK assigned_id=auto1\n> CONNECT id=",
		"> CONNECT will=w willmsg=a\n< CONNACK\n> CONNECT will=w willmsg=b",
		"> CONNECT id=" + long + "1 user=" + long + "\n< CONNACK\n> CONNECT id=" + long + "2 user=" + long,
		"> CONNECT id=" + long[:254] + "€€\n< CONNACK\n> CONNECT id=" + long[:254] + "€€",
		"> CONNECT\n< CONNACK\n> raw 10 20 00 04\nwait 4s",
		"> CONNECT\n< CONNACK\nfor 1 100\n> PUBLISH qos=1 pid={i} payload={i}\n< PUBACK pid={i}\nend\n> DISCONNECT\n> CONNECT",
	} {
		findings := findingsOf(t, source)
		require.Len(t, findings, 1, source)
		_, found := requireProof(t, &findings[0], source)
		assert.Len(t, found, 1, source)
	}
}

func TestStandInsAreEqualWhereTheRealValuesWere(t *testing.T) {
	t.Parallel()
	for source, want := range map[string][2]int{
		"> CONNECT user=a pass=hunter2\n> CONNECT user=b pass=hunter2": {2, 0},
		"> CONNECT user=a pass=hunter2\n> CONNECT user=a pass=hunter3": {1, 1},
		"> CONNECT\n< CONNACK\n> PUBLISH qos=1 pid=1 payload=hunter2\n> PUBLISH qos=1 pid=2 payload=hunter3\n" +
			"> PUBLISH qos=1 pid=3 dup=1 payload=hunter2": {2, 1},
	} {
		file, _ := requireProof(t, &findingsOf(t, source)[0], source)
		count := func(n string) int {
			return bytes.Count(file, []byte("stand-in password "+n)) + bytes.Count(file, []byte("stand-in payload "+n))
		}
		assert.Equal(t, want, [2]int{count("1"), count("2")}, source)
		assert.NotContains(t, string(file), "hunter")
		assert.Contains(t, string(file), "This is not a recording")
	}
}

func TestAFileNamesTheSettingThatItNeeds(t *testing.T) {
	t.Parallel()
	source := "set rules.resend-new-id.after 100ms\n> CONNECT\n< CONNACK\ndownlink off\n" +
		"> PUBLISH qos=1 pid=1\n< PUBACK pid=1\nwait 0.2s\n> PUBLISH qos=1 pid=2"
	file, err := build(&findingsOf(t, source)[0], "")
	require.NoError(t, err)
	assert.Contains(t, string(file), "Analyse this file with: rules: {resend-new-id: {after: 1us}}")
}

func TestAnOriginalThatLeftTheRingGivesNoFile(t *testing.T) {
	t.Parallel()
	source := "> CONNECT\n< CONNACK\nfor 1 100\n> PUBLISH qos=1 pid={i} payload={i}\n< PUBACK pid={i}\nend\n> PUBLISH qos=1 pid=101 dup=1 payload=1"
	_, err := build(&findingsOf(t, source)[0], "")
	assert.ErrorIs(t, err, errNoTrail)
}

func TestAFolderGivesEachFilesFindingAndNoOther(t *testing.T) {
	t.Parallel()
	folder, want := t.TempDir(), map[string][]string{}
	random := rand.New(rand.NewPCG(3, 4))
	tell := func(f rules.Finding) string { return fmt.Sprint(f.Rule, f.Confidence, f.Message, f.Time) }
	// They all have one device and one broker, and overlap in time.
	for n := range 20 {
		for i, f := range findingsOf(t, fmt.Sprintf("wait %dms\n%s", n+1, wildScript(random))) {
			if file, err := build(&f, ""); err == nil {
				path := filepath.Join(folder, fmt.Sprint(n, "-", i))
				require.NoError(t, os.WriteFile(path, file, 0o600))
				alone, err := analyze(file, setup{})
				require.NoError(t, err)
				for _, each := range alone {
					want[path] = append(want[path], tell(each))
				}
			}
		}
	}
	require.Greater(t, len(want), 10)
	got := map[string][]string{}
	analyzer, err := pcap.New(pcap.Options{Rules: rules.Options{Report: func(f rules.Finding) { got[f.File] = append(got[f.File], tell(f)) }}})
	require.NoError(t, err)
	require.NoError(t, analyzer.ReadFiles(t.Context(), folder))
	assert.Zero(t, analyzer.Close().SecondLegs)
	assert.Equal(t, want, got)
}

func TestACountOfFaultsGetsNoFile(t *testing.T) {
	t.Parallel()
	assert.Len(t, findingsOf(t, "> CONNECT\n< CONNACK\nfor 1 120\n> CONNECT\nend"), 100)
}

func TestATwinWhoseLinkEndedFirstIsShownSo(t *testing.T) {
	t.Parallel()
	const start = "> CONNECT clean=0\n< CONNACK\n> PUBLISH qos=1 pid=1\nreconnect\n> CONNECT clean=0\n< CONNACK present=1\n> PUBLISH qos=1 pid=2 dup=1\n"
	for end, want := range map[string]rules.Confidence{"wait 2s": rules.Certain, "> DISCONNECT": rules.Certain, "reconnect": rules.Suspected} {
		findings := findingsOf(t, start+end)
		require.Len(t, findings, 1, end)
		require.Equal(t, want, findings[0].Confidence, end)
		file, found := requireProof(t, &findings[0], end)
		assert.Len(t, found, 1, end)
		assert.Equal(t, want == rules.Suspected, bytes.Contains(file, []byte(earlyEnd)), end)
	}
}

func TestADuplicateInANewSessionHasAFile(t *testing.T) {
	t.Parallel()
	const first = "> CONNECT clean=1\n< CONNACK\n"
	for _, exchange := range []string{
		"> PUBLISH qos=1 pid=1\ndownlink off\n< PUBACK pid=1\nreconnect\n" + first + "> PUBLISH qos=1 pid=1",
		"> PUBLISH qos=2 pid=1\n< PUBREC pid=1\n> PUBREL pid=1\ndownlink off\n< PUBCOMP pid=1\nreconnect\n" + first + "> PUBLISH qos=2 pid=5",
		"> PUBLISH qos=1 pid=1\ndownlink off\n< PUBACK pid=1\nreconnect\n> CONNECT clean=1\n> PUBLISH qos=1 pid=1\n< CONNACK",
	} {
		findings := findingsOf(t, first+exchange)
		require.Len(t, findings, 1, exchange)
		require.Equal(t, "duplicate-message", findings[0].Rule)
		_, found := requireProof(t, &findings[0], exchange)
		assert.Len(t, found, 1, exchange)
	}
}

func TestAResendAtAnotherBrokerAddressHasAFile(t *testing.T) {
	t.Parallel()
	var file bytes.Buffer
	c := synth.New(&file, synth.Options{Step: time.Millisecond})
	for n, address := range []string{"192.0.2.1:1883", "192.0.2.2:1883"} {
		conn := c.Dial(unknownAddr, netip.MustParseAddrPort(address))
		conn.Send(rules.Client, encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "dev1"}}.Bytes())
		conn.Send(rules.Broker, encode.Packet{Type: decode.Connack, AckFlags: uint8(n)}.Bytes())
		conn.Send(rules.Client, encode.Packet{Type: decode.Publish, QoS: 1, ID: uint16(n + 1), Dup: n > 0, Topic: "a"}.Bytes())
		c.Wait(3 * time.Second)
		conn.Close(rules.Client)
	}
	require.NoError(t, c.Close())
	var findings []rules.Finding
	analyzer, err := pcap.New(pcap.Options{Rules: rules.Options{Trail: Trail, Report: func(f rules.Finding) { findings = append(findings, f) }}})
	require.NoError(t, err)
	require.NoError(t, analyzer.Read(t.Context(), "two", &file))
	analyzer.Close()
	require.Len(t, findings, 1)
	_, found := requireProof(t, &findings[0], "two addresses")
	assert.Len(t, found, 1)
}

func TestAFindingUnderRepairHasAFile(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(5, 6))
	repaired := 0
	for i := range 100 {
		source := "set rules.resend-new-id.action repair\n" + []string{"", "set rules.resend-new-id.payloads unique\n"}[i%2] + wildScript(random)
		for _, f := range findingsOf(t, source) {
			if withRole(f.Trail, rules.Original) != nil {
				_, err := build(&f, "1.0")
				assert.NoError(t, err, "%s\n%s", f.Message, source)
			}
			if f.WouldRepair {
				repaired++
			}
		}
	}
	assert.Greater(t, repaired, 10)
}
