package rules

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citeUTF8       = clause{"MQTT-1.5.3-1", "MQTT-1.5.4-1"}
	citeNUL        = clause{"MQTT-1.5.3-2", "MQTT-1.5.4-2"}
	citeTopicNUL   = both("MQTT-4.7.3-2")
	citeNoWildcard = clause{"MQTT-4.7.1-1", "MQTT-4.7.0-1"}
	citeNotEmpty   = both("MQTT-4.7.3-1")
)

// textField is a place where a string stands.
type textField struct {
	name string
	// valid cites its duty to be a valid string. wildcard and empty add to the general bans.
	valid, wildcard, empty clause
	// isTopic covers names and filters, and isName only the names.
	isTopic, isName bool
}

var (
	publishTopic = textField{
		name: "topic", valid: both("MQTT-3.3.2-1"), wildcard: both("MQTT-3.3.2-2"), empty: clause{v5: "3.3.2.1"}, isTopic: true, isName: true,
	}
	willTopic     = textField{name: "Will Topic", valid: clause{"MQTT-3.1.3-10", "MQTT-3.1.3-11"}, isTopic: true, isName: true}
	responseTopic = textField{
		name: "Response Topic", valid: clause{v5: "MQTT-3.3.2-13"}, wildcard: clause{v5: "MQTT-3.3.2-14"}, isTopic: true, isName: true,
	}
	subscribeFilter   = textField{name: "topic filter", valid: both("MQTT-3.8.3-1"), isTopic: true}
	unsubscribeFilter = textField{name: "topic filter", valid: both("MQTT-3.10.3-1"), isTopic: true}
	clientIDText      = textField{name: "client identifier", valid: both("MQTT-3.1.3-4")}
	usernameText      = textField{name: "user name", valid: clause{"MQTT-3.1.3-11", "MQTT-3.1.3-12"}}
	contentTypeText   = textField{name: "Content Type", valid: clause{v5: "MQTT-3.3.2-19"}}
	userPropertyText  = textField{name: "User Property", valid: clause{v5: "MQTT-1.5.7-1"}}

	citeValidText = []clause{
		publishTopic.valid, willTopic.valid, responseTopic.valid, subscribeFilter.valid, unsubscribeFilter.valid,
		clientIDText.valid, usernameText.valid, contentTypeText.valid, userPropertyText.valid,
	}
)

var invalidUTF8 = register(rule{
	Rule: Rule{
		ID: "invalid-utf8", Severity: High,
		Summary: "A string is not valid UTF-8.",
		Why:     "The receiver must close the connection. Where a broker lets it through, it disconnects every strict subscriber.",
		Cause:   "Text is in Latin-1 or another code page, was cut inside a character, or is a binary serial number.",
		Fix:     "Convert text to UTF-8, cut it between characters, and write binary values in hex.",
	},
	cites:      append([]clause{citeUTF8}, citeValidText...),
	reasonCode: reasonMalformed,
})

var nulInString = register(rule{
	Rule: Rule{
		ID: "nul-in-string", Severity: High,
		Summary: "A string contains U+0000.",
		Why:     "The receiver must close the connection. One written in C may check the name only up to the NUL.",
		Cause:   "The length is that of the buffer, or counts a C string's terminator.",
		Fix:     "Take the length from strlen, not from sizeof.",
	},
	cites:      append([]clause{citeNUL, citeTopicNUL}, citeValidText...),
	reasonCode: reasonMalformed,
})

var topicWildcard = register(rule{
	Rule: Rule{
		ID: "topic-wildcard", Severity: High,
		Summary: "A topic name contains + or #.",
		Why:     "The broker closes the connection, and a stored message is then sent again at every reconnect.",
		Cause:   "A subscription's filter is reused as a topic, or a name, a phone number or Base64 text is pasted into one.",
		Fix:     "Replace + and # in every value that becomes part of a topic.",
	},
	cites:      []clause{publishTopic.wildcard, responseTopic.wildcard, citeNoWildcard},
	reasonCode: reasonTopicInvalid,
})

var topicEmpty = register(rule{
	Rule: Rule{
		ID: "topic-empty", Severity: High,
		Summary: "A topic name or filter is empty.",
		Why:     "It names nothing, and the receiver closes the connection.",
		Cause:   "A topic comes from a setting that is not there, or its Topic Alias was left out.",
		Fix:     "Check the topic before sending. Only an MQTT 5 PUBLISH with a Topic Alias may leave it empty.",
	},
	cites: []clause{citeNotEmpty, publishTopic.empty},
})

var _ = invalidUTF8.extend(nil,
	check{on: on(decode.Publish), when: framed, run: func(x *inspection) {
		topic := x.packet.Topic
		if len(topic) > 0 && traitsOf(topic) != 0 || len(topic) == 0 && x.needsTopic() {
			(&textJudge{x: x}).judge(&publishTopic, topic)
		}
	}},
	check{when: withProperties, run: func(x *inspection) {
		j := textJudge{x: x}
		j.judgeProperties(x.packet.Properties)
		j.judgeProperties(x.packet.Connect.WillProperties)
	}},
	onConnect(nil, func(x *inspection, f *decode.ConnectFields) {
		j := textJudge{x: x}
		j.judge(&clientIDText, f.ClientID)
		j.judge(&usernameText, f.Username)
		if f.Flags.Will() {
			j.judge(&willTopic, f.WillTopic)
		}
	}),
)

func (x *inspection) needsTopic() bool {
	p := &x.packet
	return !p.Oversize && p.Version != decode.UnknownVersion && !p.Properties.Has(decode.TopicAlias)
}

// textJudge judges the strings of one packet. Each string earns one finding at most, and so does
// each rule, so that a packet cannot be made to earn thousands.
type textJudge struct {
	x    *inspection
	told []*rule
	// seen makes a string cheap that has the same flaws as an earlier one.
	seen []flawSet
}

// flawSet is what is wrong with a string.
type flawSet uint16

const (
	notUTF8 flawSet = 1 << iota
	nulInTopic
	nulInText
	wildcardInName
	emptyTopic
	noShareName
	wildcardInShareName
	nothingShared
	misplacedMultiLevel
	misplacedSingleLevel
)

// flaw is a fault that a string may be reported for.
type flaw struct {
	rule       *rule
	confidence Confidence
	cites      clause
	phrase     string
}

func (j *textJudge) judgeProperties(list decode.Properties) {
	for p, ok := list.Next(); ok; p, ok = list.Next() {
		countWork(1)
		switch {
		case p.ID == decode.ResponseTopic:
			j.judge(&responseTopic, p.Value)
		case p.ID == decode.ContentType:
			j.judge(&contentTypeText, p.Value)
		case p.ID == decode.UserProperty:
			j.judge(&userPropertyText, p.Name)
			j.judge(&userPropertyText, p.Value)
		case p.ID.IsText():
			j.judge(&textField{name: p.ID.String()}, p.Value)
		}
	}
}

func (j *textJudge) judge(field *textField, text []byte) {
	j.report(field, text, j.flaws(field, text))
}

func (j *textJudge) flaws(field *textField, text []byte) (all flawSet) {
	found := traitsOf(text)
	if found&badUTF8 != 0 {
		all |= notUTF8
	}
	switch {
	case found&hasNUL == 0:
	case field.isTopic:
		all |= nulInTopic
	case j.x.packet.Version != decode.V31:
		all |= nulInText
	}
	if found&hasWildcard != 0 && field.isName {
		all |= wildcardInName
	}
	if len(text) == 0 && field.isTopic {
		all |= emptyTopic
	}
	return all
}

func (j *textJudge) describe(field *textField, one flawSet) flaw {
	switch one {
	case notUTF8:
		return flaw{invalidUTF8, j.x.sureSince311(), citeUTF8.and(field.valid), "is not valid UTF-8"}
	case nulInTopic:
		return flaw{nulInString, Certain, citeNUL.and(citeTopicNUL).and(field.valid), "contains U+0000"}
	case nulInText:
		return flaw{nulInString, Certain, citeNUL.and(field.valid), "contains U+0000"}
	case wildcardInName:
		return flaw{topicWildcard, Certain, field.wildcard.and(citeNoWildcard), "contains a wildcard"}
	case emptyTopic:
		return flaw{topicEmpty, Certain, citeNotEmpty.and(field.empty), "is empty"}
	case noShareName:
		return flaw{sharedFilter, Certain, citeShareName, "has no share name"}
	case wildcardInShareName:
		return flaw{sharedFilter, Certain, citeShareForm, "has a wildcard in its share name"}
	case nothingShared:
		return flaw{sharedFilter, Certain, citeShareForm, "has no filter behind its share name"}
	case misplacedMultiLevel:
		return flaw{filterWildcard, Certain, citeMultiLevel, "has a # that is not a whole last level"}
	default:
		return flaw{filterWildcard, Certain, citeSingleLevel, "has a + that is not a whole level"}
	}
}

// report takes the first of the flaws that the policy treats most harshly, so none hides a kill.
func (j *textJudge) report(field *textField, text []byte, found flawSet) {
	if found == 0 || slices.Contains(j.seen, found) {
		return
	}
	j.seen = append(j.seen, found)
	var flaws []flaw
	for ; found != 0; found &= found - 1 {
		flaws = append(flaws, j.describe(field, found&-found))
	}
	x := j.x
	worst := slices.MaxFunc(flaws, func(a, b flaw) int {
		return int(x.conn.ruling(a.rule, a.confidence)) - int(x.conn.ruling(b.rule, b.confidence))
	})
	if slices.Contains(j.told, worst.rule) {
		return
	}
	j.told = append(j.told, worst.rule)
	topic := x.topic
	if field.isTopic && (x.kind != decode.Publish || len(topic) == 0) {
		topic = text
	}
	x.under(worst.rule).reportOn(topic, worst.confidence, worst.cites, details{"field": field.name},
		"the %s of %s %s", field.name, x.kind, worst.phrase)
}
