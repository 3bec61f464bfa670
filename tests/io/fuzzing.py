"""Damaged copies of sound files, for each parser that epijax wrote.

`python -m tests.io.fuzzing SECONDS [FILE ...]` gives each that much CPU time.
Tests run a few hundred.
"""

import contextlib
import random
import re
import sys
import tempfile
import time
import warnings
from itertools import count
from pathlib import Path

from epijax.errors import InputError
from epijax.io.settings import Settings, validate
from epijax.io.starter.network import examine
from epijax.study_file import build_study

SOUND = {
    "ties.csv": [
        'Title\n\nsource;target;weight;Type;sign\n"a";b;0,5;Directed;1\nb;c;1.234;Undirected;-1\n',
        '"",village,id,f1,f2\n1,x,1,2,3\n2,x,2,3\n3,x,3,1,NA\n4,y,1,2,\n5,y,2,1,\nTotal,,9,,\n',
        ",a,b,c,Total\na,0,1,0,1\nb,1,,2,3\nc,NA,1,0,1\n",
        "% sym signed\n% 3 4 4\n1 2 1\n2 3 -1\n3 1 1\n",
        "# Nodes: 5 Edges: 2\n# FromNodeId\tToNodeId\n0\t1\n1\t2\n",
        "1 2 3 4\n2 3\n3\n4 1 2\n",
        "a b {'weight': 2}\nb c {}\n",
        "ego,alter,tie,class\n1,2,1,a\n1,3,1,a\n1,4,1,a\n2,3,1,a\n2,4,1,a\n3,4,1,a\n",
        "from,to\n1,2;3\n2,3;4\n3,-9\n4,1\n5,NA\n6,1\n",
        "id,age,friend1,friend2\n1,30,2,3\n2,41,3,5\n3,25,4,\n4,52,1,5\n5,19,1,2\n",
    ],
    "ties.net": [
        '*Network n\n*Description x\n*Vertices 3\n1 "a b" 0.1\n2 c\n3 d [1-2]\n*Arcs :1 "likes"\n'
        "1 2 0.5 c Blue\n1: 2 3\n*Arcslist :1\n1 -3 2\n*Partition p\n*Vertices 3\n1\n1\n2\n",
        "*Vertices 2\n*Matrix\n0 1\n2 0\n*Edges\n1 2\n",
    ],
    "ties.gml": [
        'graph [ directed 1 node [ id 1 label "a&amp;" bipartite 0 g [ x 1 ] ] node [ id 2 label '
        '"b" ] # c\n edge [ source 1 target 2 weight 1e-05 directed 0 sign 1 ] ]'
    ],
    "ties.graphml": [
        '<graphml><key id="w" for="edge" attr.name="weight"><default>1</default></key><graph '
        'edgedefault="directed" parse.nodes="2"><node id="a"><data key="type">true</data></node>'
        '<node id="b"/><edge source="a" target="b"><data key="w">2</data></edge></graph></graphml>',
        '<gexf><graph mode="dynamic"><attributes class="node"><attribute id="0" title="x"/>'
        '</attributes><nodes count="2"><node id="a"><attvalue for="0" value="1"/></node><node '
        'id="b"/></nodes><edges><edge source="a" target="b" kind="k"/></edges></graph></gexf>',
    ],
    "ties.mtx": [
        "%%MatrixMarket matrix coordinate real symmetric\n% c\n3 3 2\n2 1 0.5\n3 2 1\n",
        "%%MatrixMarket matrix array integer general\n2 2\n0\n1\n2\n0\n",
    ],
    "ties.dl": [
        'dl n=3 format=fullmatrix diagonal absent\nlabels:\n"a b",c,d\ndata:\n1 0\n0 2\n1 1\n',
        "DL N=2 NM=1\nlabels embedded\nmatrix labels:\nm\ndata:\na b\na 0 1\nb 1 0\n",
        "dl n=4 format=edgelist1\nlabels embedded:\ndata:\na b 2\nb c\n",
        "dl nr=3, nc=3 format=nodelist1\ndata:\n1 2 3\n2\n",
    ],
    "ties.adjlist": ["# made\na b c\nb c # d\nc\n", "1,2,3\n2,3,\n"],
}
_ODD = [*"\n\r\t ,;\"'#%*[]<>/=:!-.0\0\u00b2\u0663\u2028", "1e999", "nan", "9" * 30, "-1", "id", ""]


def damaged(name, draw):
    parts = re.findall(r"\w+|\W", draw.choice(SOUND[name]))
    words = re.findall(r"\w+|\W", "".join(SOUND[name]))
    for _ in range(draw.choice([1, 1, 2, 3, 6])):
        at = draw.randrange(len(parts) + 1)
        other = draw.randrange(len(parts) + 1)
        new = draw.choice([[draw.choice(_ODD)], [draw.choice(words)], parts[other : other + 9], []])
        parts[at : at + draw.choice([0, 1, 1, 4, 1000])] = new
    return "".join(parts).encode(draw.choice(["utf-8"] * 8 + ["utf-16", "cp1252"]), "replace")


def read(path):
    """Whether `init` reads the file. It may raise nothing but `InputError`."""
    keys = {"edges": str(path), "direction": "speaker-listener"}
    with warnings.catch_warnings(), contextlib.suppress(InputError):
        warnings.simplefilter("ignore")
        study = {"network": keys, "people": {"seeds": [], "resistivity": 0.5}}
        examine(study, lambda question: question.answers[0])
        build_study(validate(Settings, study, "study"), Path())
        return True
    return False


def main(seconds, names):
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            path, end, faults = Path(folder, name), time.process_time() + seconds, set()
            for seed in count(1000):
                path.write_bytes(content := damaged(name, random.Random(seed)))
                try:
                    read(path)
                except Exception as error:
                    if (kind := re.sub(r"\d+|'.*'", "", repr(error))) not in faults:
                        print(name, seed, repr(error), content, flush=True)
                    faults.add(kind)
                if time.process_time() > end:
                    break
            print(f"{name}: {seed - 999:,} files, {len(faults)} kinds of fault", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:] or SOUND)
