package journal

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/networkpb"
)

func TestAScanCrowdsNothingOut(t *testing.T) {
	var j Journal
	for port := range uint32(3 * MaxContacts) {
		j.Note(&networkpb.Contact{Address: "192.0.2.1", Port: port})
	}
	for i := range 3 {
		j.Note(&networkpb.Contact{Name: "a.test", Address: fmt.Sprint("192.0.2.", i), Allowed: true})
	}
	var later Journal
	later.Continue(j.Log())
	log := later.Log()
	last := log.Contacts[len(log.Contacts)-1]
	if len(log.Contacts) != MaxContacts+1 || log.Dropped != 2*MaxContacts || last.Count != 3 {
		t.Errorf("%d contacts, %d dropped, and at the end %v", len(log.Contacts), log.Dropped, last)
	}
}

func TestTheFullestLogFitsOnTheBus(t *testing.T) {
	var j Journal
	for i := range 2 * MaxContacts {
		name := fmt.Sprintf("%0253d", i)
		j.Note(&networkpb.Contact{
			Protocol: "http", Name: name, CoveredBy: name, Rule: "allowOut " + name, Allowed: i%2 == 0,
			Problem: strings.Repeat("\U0001F600", 1000),
		})
	}
	if size := proto.Size(j.Log()); size > 900<<10 {
		t.Errorf("it has %d bytes", size)
	}
}

func TestAFullLogStillTellsOfRecentAttempts(t *testing.T) {
	var j Journal
	for port := range uint32(MaxContacts) {
		j.Note(&networkpb.Contact{Address: "192.0.2.1", Port: port})
	}
	if got := j.TakeRecent().Contacts; len(got) != MaxContacts {
		t.Errorf("the first call tells of %d", len(got))
	}
	j.Note(&networkpb.Contact{Address: "192.0.2.1", Port: 1})
	j.Note(&networkpb.Contact{Name: "new.test"})
	if got := j.TakeRecent().Contacts; len(got) != 2 || got[0].Count != 1 || got[1].Name != "new.test" {
		t.Errorf("got %v", got)
	}
	if got := j.TakeRecent().Contacts; len(got) != 0 {
		t.Errorf("they were told again: %v", got)
	}
}
