// Package checks holds the rules that one packet can break, given the state before it. There is a file
// for each subject. A check reads that state through package view, and so cannot change it.
package checks

import "github.com/mqttwarden/mqttwarden/rules/internal/catalog"

// ruleChecks is a rule with the checks that report under it. A check may name another rule with under.
type ruleChecks struct {
	rule   *catalog.Rule
	checks []check
}

// all is in the order in which a packet meets the checks. That is the order of its findings, and the
// first check that reports an unreadable packet names it.
var all = []ruleChecks{
	deliveryChecks, {rule: deliveryQoS}, {rule: deliverySubscriptionID},
	filterChecks, {rule: sharedFilter},
	malformedChecks,
	propertyChecks, {rule: propertyRepeated}, {rule: propertyValue},
	textChecks, {rule: nulInString}, {rule: topicWildcard}, {rule: topicEmpty},
	topicAliasUnmappedRule,
	maximumPacketSizeRule, maximumQoSRule, retainUnavailableRule, topicAliasRangeRule, subscriptionUnavailableRule, unannouncedLimitRule,
	authMethodRule, authSequenceRule,
	connackFlagsRule, assignedIDMissingRule, clientIDRefusedRule, unsupportedWillAcceptedRule, unrequestedInformationRule, lateSessionExpiryRule,
	unknownProtocolRule, connectReservedFlagRule, willFlagsRule, passwordWithoutUsernameRule, emptyClientIDRule, connectPayloadRule,
	retainedDeliveryRule,
	noFiltersRule, subscriptionOptionsRule, grantAboveRequestRule, unsubackOrderRule,
	reservedFlagsRule, wrongDirectionRule, invalidQoSRule, dupAtQoS0Rule, lengthNotShortestRule,
	keepAliveCutShortRule, payloadFormatRule, unknownPropertyRule, reasonCodeRule,
}

// Rules lists the rules of this package.
func Rules() (list []*catalog.Rule) {
	for _, entry := range all {
		list = append(list, entry.rule)
	}
	return list
}
