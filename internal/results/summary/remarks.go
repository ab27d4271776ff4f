package summary

import "strings"

// Remarks returns a sentence for each part of Text that tells of something other than findings and omissions.
func (r *Run) Remarks() (sentences []string) {
	for _, part := range [][2]string{
		{"Not MQTT: ", strings.Join(r.otherTraffic(), ", ")},
		{"Refused by TCP: ", strings.Join(r.refusals(), ", ")},
		{"Seen twice: ", r.secondLegs()},
	} {
		if part[1] != "" {
			sentences = append(sentences, part[0]+part[1]+".")
		}
	}
	return sentences
}
