package history

import (
	"encoding/binary"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	frameHeaderSize = 5 // flags, and a length
	// maxEventSize is more than a start or an end takes.
	maxEventSize = 1 << 10
)

var (
	// These bound what a guest can put in the log.
	plainProgram = regexp.MustCompile(`^[\w.+-]{1,64}$`)
	plainStatus  = regexp.MustCompile(`^signal: [\w /]{1,40}$`)
)

// Watch returns the body to read in place of resp's, and logs the command or the code
// whose output that is. It sees only what a client is sent, and keeps none of it.
func (h *History) Watch(route string, resp *http.Response) io.ReadCloser {
	switch {
	case resp.StatusCode != http.StatusOK:
	case route == processpb.ProcessStartProcedure, route == processpb.ProcessConnectProcedure:
		return &commandStream{
			ReadCloser: resp.Body,
			history:    h,
			isStart:    route == processpb.ProcessStartProcedure,
			began:      time.Now(),
			isJSON:     strings.Contains(resp.Header.Get("Content-Type"), "json"),
			program:    plainProgram.FindString(resp.Header.Get(guestpb.ProgramHeader)),
		}
	case api.IsCell(route):
		return &codeStream{resp.Body, h, time.Now()}
	}
	return resp.Body
}

type codeStream struct {
	io.ReadCloser
	history *History
	began   time.Time
}

func (s *codeStream) Close() error {
	s.history.Log(api.LevelInfo, "ran code", "logger", "interpreter", "durationMs", millisSince(s.began))
	return s.ReadCloser.Close()
}

// A commandStream follows the frames of a Connect stream. It decodes only the first
// message, which is a start, and the last, which may be an end.
type commandStream struct {
	io.ReadCloser
	history         *History
	isStart, isJSON bool
	program         string
	began           time.Time

	header  []byte // of the frame that is being read
	left    uint32 // of its payload
	message []byte // the latest, if it is small
	started bool
	pid     uint32
	ended   bool
}

func (s *commandStream) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	for data := p[:n]; len(data) > 0; {
		data = s.consume(data)
	}
	return n, err
}

// consume takes in some of one frame, and returns the rest of data.
func (s *commandStream) consume(data []byte) []byte {
	if len(s.header) < frameHeaderSize {
		n := min(len(data), frameHeaderSize-len(s.header))
		s.header = append(s.header, data[:n]...)
		data = data[n:]
		if len(s.header) < frameHeaderSize {
			return data
		}
		s.left = binary.BigEndian.Uint32(s.header[1:])
		if s.header[0] != 0 {
			s.logEnd() // before the client learns that the stream is over
		}
		s.message = s.message[:0]
	}
	n := min(uint32(len(data)), s.left)
	if s.header[0] == 0 && binary.BigEndian.Uint32(s.header[1:]) <= maxEventSize {
		s.message = append(s.message, data[:n]...)
	}
	s.left -= n
	if s.left == 0 {
		s.header = s.header[:0]
		s.logStart()
	}
	return data[n:]
}

// event returns nil unless message is one. The two routes' messages are alike.
func (s *commandStream) event() *processpb.Event {
	unmarshal := proto.Unmarshal
	if s.isJSON {
		unmarshal = protojson.Unmarshal
	}
	var response processpb.StartResponse
	if unmarshal(s.message, &response) != nil {
		return nil
	}
	return response.GetEvent()
}

func (s *commandStream) logStart() {
	if s.started {
		return
	}
	s.started = true
	s.pid = s.event().GetStart().GetPid()
	if s.isStart && s.pid != 0 {
		s.history.Log(api.LevelInfo, s.name()+" started", s.fields()...)
	}
}

func (s *commandStream) logEnd() {
	if s.ended || s.pid == 0 {
		return
	}
	s.ended = true
	end := s.event().GetEnd()
	if end == nil {
		if s.isStart {
			message := s.name() + " has no client now: it left, its deadline passed, or the sandbox stopped"
			s.history.Log(api.LevelInfo, message, s.fields()...)
		}
		return
	}
	code := strconv.Itoa(int(end.GetExitCode()))
	level := api.LevelWarn
	outcome := "exit code " + code
	fields := append(s.fields(), "exitCode", code)
	if end.GetExitCode() == 0 {
		level = api.LevelInfo
	} else if plainStatus.MatchString(end.GetStatus()) {
		outcome = end.GetStatus()
	}
	if s.isStart {
		fields = append(fields, "durationMs", millisSince(s.began))
	}
	s.history.Log(level, s.name()+" ended with "+outcome, fields...)
}

func (s *commandStream) name() string {
	name := "process " + strconv.Itoa(int(s.pid))
	if s.program != "" {
		name += " (" + s.program + ")"
	}
	return name
}

func (s *commandStream) fields() []string {
	return []string{"logger", "process", "pid", strconv.Itoa(int(s.pid))}
}

func (s *commandStream) Close() error {
	s.logEnd()
	return s.ReadCloser.Close()
}
