package interp

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// covers reports whether got has all that want has. Lists must be as long.
func covers(got, want any) bool {
	switch want := want.(type) {
	case object:
		fields, ok := got.(object)
		for name, value := range want {
			field, has := fields[name]
			ok = ok && has && covers(field, value)
		}
		return ok
	case []any:
		items, ok := got.([]any)
		ok = ok && len(items) == len(want)
		for i := range want {
			ok = ok && covers(items[i], want[i])
		}
		return ok
	}
	return got == want
}

// field returns that of the last result of a cell, which must be quiet.
func (f *fixture) field(code, name string) any {
	f.Helper()
	got := f.run(code)
	if got.err.Name != "" || got.stderr != "" || len(got.results) == 0 {
		f.Fatalf("%s: %.1000s", code, fmt.Sprintf("%+v", got))
	}
	return got.results[len(got.results)-1][name]
}

func (f *fixture) expectField(code, name, wantJSON string) {
	f.Helper()
	var want any
	f.must(json.Unmarshal([]byte(wantJSON), &want))
	if got := f.field(code, name); !covers(got, want) {
		text, _ := json.Marshal(got)
		f.Errorf("%s\n got %.1500s\nwant %s", code, text, wantJSON)
	}
}

func TestChartsAndData(t *testing.T) {
	f := newFixtureFor(t, "python")
	f.expect("import datetime as dt, matplotlib.pyplot as plt, numpy as np, pandas as pd\nnan = np.nan", "")
	const box = `"min": 1, "first_quartile": 2, "median": 3, "third_quartile": 4, "max": 4, "outliers": [50]`
	for _, c := range []struct{ code, chart string }{
		{"plt.plot([1, 2, 3], [10, nan, 100], label='a'); plt.plot([1], [1]); plt.axhline(5)\n" +
			"plt.yscale('log'); plt.xticks([1, 3], ['lo', 'hi'])\n" +
			"plt.title('T'); plt.xlabel('Time (s)'); plt.ylabel('f(x) [m/s]')",
			`{"type": "line", "title": "T", "x_label": "Time (s)", "x_unit": "s", "y_unit": "m/s",
			"x_scale": "linear", "y_scale": "log",
			"x_ticks": [1, 3], "x_tick_labels": ["lo", "hi"],
			"elements": [{"label": "a", "points": [[1, 10], [2, null], [3, 100]]}, {"label": "Line 1", "points": [[1, 1]]}]}`},
		{"plt.scatter([dt.datetime(2024, 1, 2, 3, 4, 5)], ['cat']); plt.xticks([dt.date(2024, 1, 1)])",
			`{"type": "scatter", "title": null, "x_label": null, "x_unit": null, "x_scale": "datetime", "y_scale": "categorical",
			"x_ticks": ["2024-01-01T00:00:00"], "y_tick_labels": ["cat"],
			"elements": [{"points": [["2024-01-02T03:04:05", "cat"]]}]}`},
		{"pd.Series([1, 2, 3], pd.date_range('2024-01-01', periods=3, freq='MS')).plot()",
			`{"x_scale": "datetime",
			"elements": [{"points": [["2024-01-01T00:00:00", 1], ["2024-02-01T00:00:00", 2], ["2024-03-01T00:00:00", 3]]}]}`},
		{"pd.Series([1, 2, 3], pd.bdate_range('2024-01-04', periods=3)).plot()",
			`{"x_scale": "datetime",
			"elements": [{"points": [["2024-01-04T00:00:00", 1], ["2024-01-05T00:00:00", 2], ["2024-01-08T00:00:00", 3]]}]}`},
		{"plt.plot([pd.Timestamp('2024-01-01 12:00+02:00')], [1], 'o')",
			`{"type": "scatter", "elements": [{"points": [["2024-01-01T10:00:00Z", 1]]}]}`},
		{"plt.errorbar([1, 2], [3, 4], 1, capsize=2, label='e')",
			`{"type": "line", "elements": [{"label": "e", "points": [[1, 3], [2, 4]]}]}`},
		{"plt.colorbar(plt.scatter([1, 2], [3, nan], c=[1, 2]))",
			`{"type": "scatter", "elements": [{"points": [[1, 3], [null, null]]}]}`},
		{"pd.DataFrame({'g': [1, 2], 'h': [3, -4]}, index=['a', 'b']).plot.bar()",
			`{"type": "bar", "elements": [{"label": "a", "group": "g", "value": 1}, {"label": "b"},
			{"label": "a", "group": "h"}, {"label": "b", "value": -4}]}`},
		{"plt.barh(['a', 'b'], [1, nan]); plt.xlabel('Mass (kg)')",
			`{"type": "bar", "y_unit": "kg",
			"elements": [{"label": "a", "group": "Group 0", "value": 1}, {"label": "b", "value": null}]}`},
		{"plt.hist([0, 0, 4], 2, label='h')",
			`{"type": "bar", "elements": [{"label": "1", "group": "h", "value": 2}, {"label": "3", "value": 1}]}`},
		{"plt.pie([1, 3], labels=['a', 'b'], shadow=True)",
			`{"type": "pie", "elements": [{"label": "a", "angle": 90, "radius": 1}, {"angle": 270}]}`},
		{"plt.boxplot([[1, 2, 3, 4, 50], [7], []], tick_labels=['a', 'b', 'c'], showmeans=True)",
			`{"type": "box_and_whisker", "elements": [{"label": "a", ` + box + `},
			{"min": 7, "max": 7, "outliers": []}, {"label": "c", "median": null}]}`},
		{"plt.boxplot([1, 2, 3, 4, 50], orientation='horizontal', patch_artist=True, notch=True, showcaps=False)",
			`{"elements": [{"label": "1", ` + box + `}]}`},
		{"figure, (a, b) = plt.subplots(2); figure.suptitle('All'); a.plot([1]); b.imshow([[1]]); b.set_title('B')",
			`{"type": "superchart", "title": "All",
			"elements": [{"type": "line"}, {"type": "unknown", "title": "B", "elements": []}]}`},

		// Names that only a legend has.
		{"a, b = plt.plot([1], 'k-', [2], 'k--'); plt.plot(nan, nan, label='note'); plt.legend([b, a], ['dash', 'solid'])",
			`{"type": "line", "elements": [{"label": "solid"}, {"label": "dash"}]}`},
		{"plt.plot([1]); plt.plot([2]); plt.plot([], [], 'C1', label='as in seaborn'); plt.legend()",
			`{"elements": [{"label": "Line 0"}, {"label": "as in seaborn"}]}`},
		{"plt.scatter([1], [2]); plt.scatter([2], [3], facecolors='none', edgecolors='r'); plt.gcf().legend(['p', 'q'])",
			`{"type": "scatter", "elements": [{"label": "p"}, {"label": "q"}]}`},
		{"plt.bar([0, 3], [1, 2], 1); plt.bar([1, 4], [3, 4], 1); plt.xticks([.5, 3.5], ['a', 'b']); plt.legend(['p', 'q'])",
			`{"elements": [{"label": "a", "group": "p"}, {"label": "b"}, {"label": "a", "group": "q"}, {"label": "b"}]}`},
		{"plt.legend(plt.bar(['a', 'b'], [1, 2], color=['r', 'b']), ['p', 'q']); plt.xticks([])",
			`{"elements": [{"label": "a", "group": "p"}, {"label": "b", "group": "q"}]}`},
		{"plt.bar(['a', 'b'], [1, 2], label=['p', 'q'])", `{"elements": [{"group": "p"}, {"group": "q"}]}`},
		{"pie = plt.pie([1, 1]); plt.gca().pie_label(pie, ['a', 'b'], distance=1.2)",
			`{"elements": [{"label": "a"}, {"label": "b"}]}`},
		{"_, (a, b) = plt.subplots(2); a.plot([1], label='p'); b.axis('off'); b.legend(handles=list(a.lines))",
			`{"type": "line"}`},

		// Styles.
		{"plt.plot([1, 2], 'o-', linewidth=0)", `{"type": "scatter"}`},
		{"plt.stem([1], [3], label='s')", `{"type": "scatter", "elements": [{"label": "s", "points": [[1, 3]]}]}`},
		{"plt.imshow([[1]]); plt.bar(['a'], [1])", `{"type": "bar"}`},
		{"plt.hist([0, 4, 4], 2, histtype='step', label='h')",
			`{"type": "bar", "elements": [{"label": "1", "group": "h", "value": 1}, {"label": "3", "value": 2}]}`},
		{"plt.hist([[0, 4, 4], [0, 0, 4]], 2, histtype='stepfilled', stacked=True, orientation='horizontal')",
			`{"type": "bar", "elements": [{"value": 1}, {"value": 2}, {"value": 2}, {"label": "3", "value": 1}]}`},
		{"plt.boxplot([1, 2, 3, 4, 50], label='b', whiskerprops={'visible': False}, medianprops={'ls': ''}); plt.legend()",
			`{"type": "box_and_whisker", "elements": [{` + box + `}]}`},
		{"plt.boxplot([1, 2, 3, 4, 500], showmeans=True); plt.plot([1], [3], 'D')", `{"elements": [{"outliers": [500]}]}`},

		// Noise goes, and digits that mean something stay.
		{"plt.plot(np.arange(-.2, .15, .1), [np.sin(np.pi), 1 / 3, 1e-20, 1]); plt.xticks(np.arange(1, 4) * .1)",
			`{"x_ticks": [0.1, 0.2, 0.3],
			"elements": [{"points": [[-0.2, 0], [-0.1, 0.3333333333333333], [0, 1e-20], [0.1, 1]]}]}`},
		{"plt.semilogy(np.float32([.1, .7]), [1.2345678912345678e-20, .1 + .2])",
			`{"elements": [{"points": [[0.1, 1.2345678912345678e-20], [0.7, 0.3]]}]}`},
		{"pd.DataFrame({'g': [1000.7, .1], 'h': [.1, .2]}).plot.barh(stacked=True)",
			`{"elements": [{"value": 1000.7}, {"value": 0.1}, {"value": 0.1}, {"value": 0.2}]}`},
		{"plt.hist([-.3, 0, .3], 3); plt.xticks([-1, 0, 1])",
			`{"elements": [{"label": "-0.2"}, {"label": "0"}, {"label": "0.2"}]}`},
		{"plt.pie(np.float32([15, 30, 55]), startangle=140); plt.legend(['a', 'b', 'c'])",
			`{"elements": [{"label": "a", "angle": 54}, {"label": "b", "angle": 108}, {"label": "c", "angle": 198}]}`},
		{"plt.boxplot([.1, .7])", `{"elements": [{"first_quartile": 0.25, "median": 0.4, "third_quartile": 0.55}]}`},

		{"plt.plot([1]); plt.gca().xaxis.get_label_text = None", `{"type": "unknown"}`},
	} {
		f.expectField(c.code+";", "chart", c.chart)
	}

	chart := f.field("plt.plot(np.arange(10**6)); plt.plot([1, 2]);", "chart")
	if text, _ := json.Marshal(chart); len(text) > 1<<20 || !strings.Contains(string(text), "[999999,999999]]") ||
		!strings.Contains(string(text), "[[0,1],[1,2]]") || !covers(chart, object{"sampled": true}) {
		t.Errorf("a large chart takes %d bytes: %.200s", len(text), text)
	}

	f.expectField(`pd.DataFrame([[1, nan, pd.Timestamp('2024-01-01'), 'é', {'k': np.arange(1)}],
		[2, 0.5, pd.NaT, None, 1j]], columns=['n', 'n', 't', 3, 'o'])`, "data",
		`{"n": [1, 2], "n.1": [null, 0.5], "t": ["2024-01-01T00:00:00", null], "3": ["é", null], "o": [{"k": [0]}, "1j"]}`)
	for _, code := range []string{"pd.DataFrame(np.zeros((10**6, 2)))", "pd.DataFrame({'a': ['x' * 10**6] * 50})"} {
		if f.field(code, "data") != nil {
			t.Errorf("%s has data", code)
		}
	}
}
