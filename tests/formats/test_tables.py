import pytest

from tacitflow.formats.tables import read_points
from tacitflow.utils.errors import InputError

TRACKMATE = """LABEL,ID,TRACK_ID,QUALITY,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME,RADIUS
Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame,Radius
Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame,R
,,,(quality),({0}),({0}),({0}),(sec),,({0})
ID0,0,0,9.1,{1},{2},0.0,0.0,0,2.5
ID1,1,1,8.2,{3},{4},0.0,0.0,0,2.5
"""


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1.5,2\n30,4\n",
        "\ufeffX;Y\r\n1,5;2\r\n\r\n30;4\r\n;\r\n",
        "My points\n\narea\t y \t x\n7\t2\t1.5\n7\t4\t30",
        'sep=,\n"x", "y",\n"1,5",2.0,\n3e1,4,\n',
        " ,X,Y\n1,1.5,2\n2,30,4\n",
        "# x,y\n1.5e+00,2.0e+00\n3.0e+01,4.0e+00\n",
        "# x, y\n1.5e+00 2.0e+00\n3.0e+01 4.0e+00\n",
        "# x y\n1.5 2\n30 4\n",
        "x (px),Y [pixels],lifetime\n1.5,2,9\n30,4,9\n",
        "index,axis-0,axis-1\n0,2,1.5\n1,4,30\n",
        "index,axis-0,axis-1,axis-2\n0,0.0,2,1.5\n1,0.0,4,30\n",
        TRACKMATE.format("pixel", 1.5, 2, 30, 4),
        TRACKMATE.format("micron", 0.75, 1, 15, 2),
    ],
)
def test_points_are_read_as_people_save_them(tmp_path, content):
    (tmp_path / "points.csv").write_bytes(content.encode())
    ids, places, starts = read_points(str(tmp_path / "points.csv"), {"micron": (0.5, 0.5)}.get)
    assert (ids, places.tolist(), starts.tolist()) == (["0", "1"], [[1.5, 2], [30, 4]], [0, 0])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"1,2\n", "needs a header line"),
        ("x,y\n1,2\n".encode("utf-16"), "save it as CSV UTF-8"),
        (b"x,y\n1,5,2,5\n", "Line 2 .* more cells"),
        (b"x;y\n1,234;2\n", "thousands or decimals"),
        (b"x,y\n1,nan\n", "The y in line 2"),
        (b"x,y,frame\n1,2\n", "The frame in line 2"),
        (b"id,x,y\na,1,2\na,3,4\n", "an id of its own"),
        (b"x,y,X\n1,2,3\n", "two columns named x"),
        (b"X,Y,Ch,Frame\n1,2,1,1\n", "from 1, as Fiji does"),
        (b"x,y,t\n1,2,3\n", "'t' .* may say when"),
        (b"x,y,start_frame\n1,2,3\n", "'start_frame' .* may say when"),
        (b"x,y,Frame No\n1,2,3\n", "'Frame No' .* may say when"),
        (b"x (um),y (um)\n1,2\n", "is in um, but the frames have no such pixel size"),
        (b"id,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "Line 4 .* 'Total'"),
        (b" ,X,Y,Slice\n1,1,2,1\n", "from 1, as Fiji does"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, content, complaint):
    (tmp_path / "points.csv").write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        read_points(str(tmp_path / "points.csv"))
