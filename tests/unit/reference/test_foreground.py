import torch

from burnish.reference.foreground import crop_matted_foreground


def make_red_object_on_white(top):
    color = torch.ones(400, 300, 3)
    color[top:350, 80:220, 1:] = 0
    alpha = torch.zeros(400, 300)
    alpha[top:350, 80:220] = 1
    return color, alpha


def test_background_in_matte_at_image_border_is_trimmed():
    color, alpha = make_red_object_on_white(top=7)
    alpha[:7, 80:220] = 1
    foreground = crop_matted_foreground(color, alpha)
    assert foreground.color[foreground.alpha > 0.5, 1].max() == 0
    assert foreground.is_truncated == (False, True, False, False)


def test_object_that_does_not_touch_border_is_not_trimmed():
    color, alpha = make_red_object_on_white(top=7)
    assert crop_matted_foreground(color, alpha).alpha.sum() == alpha.sum()
